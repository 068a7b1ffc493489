"""One attempt to place one pod."""

from typing import Any, TypeVar

from bayplan._objects import Pod

S = TypeVar("S")


class Cycle:
    """Carries the pod, and what plugins want to keep from one hook to the next."""

    __slots__ = ("_skipped", "_state", "_timed", "dry_run", "pod", "thorough")

    def __init__(self, pod: Pod, *, dry_run: bool = False, timed: bool = False) -> None:
        self.pod = pod
        self.dry_run = dry_run
        """True while a pod is only being explained. A plugin must then change nothing."""
        self.thorough = False
        """True while `filter` should give all of a node's reasons, even if it would stop at one."""
        self._state: dict[type, Any] = {}
        self._skipped: set[str] = set()
        self._timed = timed

    def save(self, state: S) -> S:
        """Keep an object under its class, which should be the plugin's own."""
        self._state[type(state)] = state
        return state

    def find(self, cls: type[S]) -> S | None:
        return self._state.get(cls)

    def load(self, cls: type[S]) -> S:
        if (state := self.find(cls)) is None:
            raise LookupError(f"no {cls.__name__} was saved in this cycle; is a hook disabled?")
        return state
