"""Moved: import from `bayplan._manifests`."""

from functools import partial

from bayplan._manifests import Input
from bayplan._manifests.reading.manifest import Objects


class Additions:
    def __init__(self, loaded: Input, present: Objects) -> None:
        self.admit = partial(loaded.add, present=present)
