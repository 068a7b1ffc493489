"""From sources to an `Input`."""

import gc
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from bayplan._documents import Source
from bayplan._manifests.assembly import Assembly
from bayplan._manifests.catalog import Catalog
from bayplan._manifests.input import Input
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Warnings
from bayplan._objects import (
    KINDS,
    Kind,
)


def load(
    sources: Iterable[Source],
    *,
    cluster: Iterable[tuple[str, str, bytes | memoryview]] = (),
    namespace: str = "default",
    extra_kinds: Iterable[Kind[Any]] = (),
    whole: Iterable[Kind[Any]] = (),
    scale: Mapping[str, int] = MappingProxyType({}),
) -> Input:
    """Read `sources` on top of `cluster`, the version, kind and JSON of a live cluster's objects.

    Objects that name no namespace are in `namespace`. `extra_kinds` are decoded besides the
    built-in ones, those in `whole` keep their JSON, and `scale` gives workloads other replica
    counts. Raises InputError.
    """
    kinds = list(dict.fromkeys([*KINDS, *extra_kinds]))
    inventory = Inventory(Catalog(kinds), namespace, frozenset(whole), Warnings())
    with _no_garbage_collection():
        inventory.read_cluster(cluster)
        inventory.read([sources] if isinstance(sources, str | os.PathLike | Mapping) else sources)
        assembly = Assembly(inventory, kinds)
        return Input(assembly, assembly.build(scale))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Loading makes millions of objects and no cycles, so each collection is a wasted scan."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
