"""One attempt to place one pod, and what the filters said in it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np

from bayplan._cluster import Mask, Nodes
from bayplan._cluster.columns import Rows
from bayplan._objects import Pod

from .answers import Reject

S = TypeVar("S")


class Cycle:
    """One attempt to place one pod. It carries what plugins keep from one hook to the next."""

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


class RejectedNodes(msgspec.Struct, frozen=True, eq=False, gc=False):
    """The nodes that one plugin rejected for one reason."""

    plugin: str
    reason: str
    code: str
    where: Mask
    resolvable: bool | Mask
    earlier: Mask | None
    """The nodes that earlier plugins had rejected."""
    wording: Callable[[Nodes], Mapping[str, int]] | None

    @property
    def first(self) -> Mask:
        """A node counts only under the first plugin that rejects it."""
        return self.where if self.earlier is None else self.where & ~self.earlier


class Verdict:
    """What the filters said of some nodes. A node counts only under the first plugin that
    rejected it. Reasons stay masks until someone asks for text."""

    __slots__ = ("failed", "nodes", "post_filter", "rejections")

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        """Those that were filtered. Each mask has an entry for each of them."""
        self.rejections: list[RejectedNodes] = []
        self.failed: Mask | None = None
        """The nodes that any plugin rejected; None while there are none."""
        self.post_filter: tuple[Reject, ...] = ()
        """The rejections of the PostFilter plugins that were given this diagnosis."""

    @property
    def feasible(self) -> Mask:
        return np.ones(len(self.nodes), np.bool_) if self.failed is None else ~self.failed

    @property
    def resolvable(self) -> Mask:
        """The rejected nodes where evicting pods could help."""
        resolvable = ~self.feasible
        for rejection in self.rejections:
            if rejection.resolvable is not True:
                resolvable &= ~rejection.first | rejection.resolvable
        return resolvable

    def reasons(self) -> Counter[str]:
        """How many nodes each reason holds for."""
        counts = Counter[str]()
        for rejection in self.rejections:
            counts[rejection.reason] += int(np.count_nonzero(rejection.first))
        return +counts

    def rejected_by(self, plugin: str, reason: str | None = None) -> Mask:
        """The nodes that this plugin rejected, for that reason or for any."""
        rejected = np.zeros(len(self.nodes), np.bool_)
        for rejection in self.rejections:
            if rejection.plugin == plugin and reason in (None, rejection.reason):
                rejected |= rejection.first
        return rejected


class Diagnosis(Verdict):
    """A verdict that the scheduler is still adding to."""

    __slots__ = ()

    def worded_reasons(self) -> Counter[str]:
        """`reasons`, as the pod's message words them."""
        counts = self.reasons()
        for rejection in self.rejections:
            if rejection.wording and len(nodes := self.nodes.take(rejection.first)):
                counts[rejection.reason] -= len(nodes)
                counts.update(rejection.wording(nodes))
        return +counts

    def plugins(self) -> frozenset[str]:
        return frozenset(r.plugin for r in self.rejections if np.count_nonzero(r.first))

    def add(self, plugin: str, rejects: Iterable[Reject], at: Rows | None = None) -> None:
        """Record one plugin's answer about all the nodes, or about those at some indexes."""
        earlier = self.failed
        for reject in rejects:
            where, resolvable = reject.where, reject.resolvable
            if where is None:
                where = np.ones(len(self.nodes if at is None else at), np.bool_)
            if not np.count_nonzero(where):
                continue
            if at is not None:
                where, resolvable = self._widen(where, at), self._widen_if_mask(resolvable, at)
            self.rejections.append(
                RejectedNodes(
                    plugin, reject.reason, reject.code, where, resolvable, earlier, reject.wording
                )
            )
            self.failed = where if self.failed is None else self.failed | where

    def merge(self, part: "Diagnosis", at: Rows) -> None:
        """Take over a diagnosis of the nodes at some indexes."""
        before = self.failed
        for r in part.rejections:
            where, earlier = self._widen(r.where, at), before
            if r.earlier is not None:
                earlier = self._widen(r.earlier, at) | (False if before is None else before)
            resolvable = self._widen_if_mask(r.resolvable, at)
            self.rejections.append(
                RejectedNodes(r.plugin, r.reason, r.code, where, resolvable, earlier, r.wording)
            )
            self.failed = where if self.failed is None else self.failed | where

    def _widen(self, mask: Mask, at: Rows) -> Mask:
        wide = np.zeros(len(self.nodes), np.bool_)
        wide[at] = mask
        return wide

    def _widen_if_mask(self, value: bool | Mask, at: Rows) -> bool | Mask:
        return value if isinstance(value, bool) else self._widen(value, at)


def unavailable(nodes: int, reasons: Mapping[str, int] | str) -> str:
    """kube-scheduler's FailedScheduling text, which sorts `10 …` before `2 …`."""
    if not isinstance(reasons, str):
        reasons = ", ".join(sorted(f"{n} {reason}" for reason, n in reasons.items() if n))
    return f"0/{nodes} nodes are available:" + (f" {reasons}." if reasons else "")
