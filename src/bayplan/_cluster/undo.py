"""How the writes of a trial are taken back."""

from collections.abc import Callable, Hashable
from typing import Any

Step = tuple[Callable[..., object], tuple[Any, ...]]


class UndoLog:
    """The cluster, its nominations and its stores share one. While it is `recording`, each of
    their writes adds its own inverse, so no write can be missed, whoever makes it."""

    def __init__(self) -> None:
        self.recording = False
        self._steps: list[Step] = []
        self._open: list[tuple[int, set[Hashable]]] = []
        """For each open trial, where its steps start and what `is_first` has been asked."""

    def add(self, inverse: Callable[..., object], *args: Any) -> None:
        if self.recording:
            self._steps.append((inverse, args))

    def is_first(self, subject: Hashable) -> bool:
        """True once in each trial. For what is saved whole, rather than write by write."""
        if not self.recording or subject in self._open[-1][1]:
            return False
        self._open[-1][1].add(subject)
        return True

    def begin(self) -> None:
        self._open.append((len(self._steps), set()))
        self.recording = True

    def end(self, *, keep: bool) -> None:
        """The steps that an inner trial keeps pass to the trial around it."""
        start, self.recording = self._open.pop()[0], False
        while not keep and len(self._steps) > start:
            inverse, args = self._steps.pop()
            inverse(*args)
        self.recording = bool(self._open)
        if not self.recording:
            self._steps.clear()
