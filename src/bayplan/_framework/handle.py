"""How a plugin reaches the scheduler and the cluster, and hears of changes: `self.handle`."""

from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from enum import IntFlag
from random import Random
from typing import Any, Generic, Literal, Protocol, TypeVar

import msgspec

from bayplan._cluster import Node, Nodes, Store
from bayplan._objects import Kind, Pod
from bayplan._release import Release

from .answers import Gang, Nominate
from .cycle import Cycle, Verdict

T = TypeVar("T")
Document = dict[str, Any]


class Change(IntFlag):
    ADDED = 1
    DELETED = 2
    LABELS = 4
    TAINTS = 8
    """A node's taints, or whether it is cordoned."""
    RESOURCES = 16
    """A node's allocatable, or what a pod requests."""
    OTHER = 32
    UPDATED = LABELS | TAINTS | RESOURCES | OTHER
    ANY = ADDED | DELETED | UPDATED


class Event(msgspec.Struct, Generic[T], frozen=True, eq=False, gc=False):
    kind: Kind[Any]
    change: Change
    old: T | None
    new: T | None

    @property
    def object(self) -> T:
        """The object as it is now, or as it was before it was deleted."""
        found = self.old if self.new is None else self.new
        assert found is not None
        return found


class Api(Protocol):
    """The API server or, offline, a stand-in that changes only the simulation.

    A refusal raises `ApiError`. What is written reaches the stores between cycles.
    """

    async def get(self, kind: Kind[Any], name: str, namespace: str = "") -> Document: ...

    async def create(self, kind: Kind[Any], body: Mapping[str, Any]) -> Document: ...

    async def patch(
        self,
        kind: Kind[Any],
        name: str,
        namespace: str,
        patch: Mapping[str, Any],
        *,
        subresource: Literal["", "status"] = "",
    ) -> Document:
        """A JSON merge patch. A `metadata.resourceVersion` or `uid` in it is a precondition."""

    async def delete(
        self, kind: Kind[Any], name: str, namespace: str = "", *, uid: str = ""
    ) -> None: ...

    async def bind(self, pod: Pod, node_name: str) -> None:
        """Raises only once it is known that the pod was not bound to that node."""

    def record(
        self,
        pod: Pod,
        reason: str,
        note: str,
        *,
        action: str,
        warning: bool = False,
        related: Pod | None = None,
    ) -> None:
        """Write an Event about a pod, some time soon. It comes from the profile that
        `related`, or else `pod`, names."""


class WaitingPod(Protocol):
    """A pod that holds its room at Permit."""

    @property
    def pod(self) -> Pod: ...

    def allow(self, plugin: str) -> None:
        """The pod goes on to be bound once every plugin that made it wait has allowed it."""

    def reject(self, plugin: str, reason: str) -> None: ...


class _CandidateOptions(msgspec.Struct, frozen=True, kw_only=True):
    budget_violations: int = 0
    """How many victims would break a disruption budget. Extenders give only this count."""


class Candidate(_CandidateOptions, frozen=True):
    """A node where evicting these pods, most important first, would make room."""

    node: str
    victims: Sequence[Pod]


class Handle(Protocol):
    @property
    def profile(self) -> str:
        """The schedulerName that this plugin serves."""

    @property
    def release(self) -> Release:
        """The release of Kubernetes to decide as."""

    @property
    def offline(self) -> bool: ...

    @property
    def dry_run(self) -> bool:
        """True in `on_change`, `reserve` and `unreserve` for a change that is only being tried."""

    @property
    def api(self) -> Api: ...

    @property
    def random(self) -> Random:
        """Seeded by `--seed`."""

    @property
    def nodes(self) -> Nodes:
        """All nodes, as they are now."""

    def node(self, name: str) -> Node | None: ...

    def now(self) -> float:
        """Seconds since the epoch; virtual when offline."""

    def watch(
        self,
        kind: Kind[T],
        on_change: Callable[[Event[T]], None] | None = None,
        *,
        whole: bool = False,
    ) -> Store[T]:
        """The objects of a kind, kept current. Call this in the plugin's `__init__`.

        `on_change` runs between cycles. With `whole`, pods or nodes keep every field.
        """

    def shared(self, create: Callable[["Handle"], T]) -> T:
        """State for all profiles together: `create(handle)` is called once for the scheduler,
        and later calls with the same function give its result."""

    def filter(self, cycle: Cycle, nodes: Nodes) -> Verdict:
        """Run the profile's filters on a view, allowing for nominated pods."""

    def nomination(self, pod: Pod) -> str:
        """The node that a pending pod is nominated for, or ""."""

    def nominated(self, node_name: str) -> Sequence[Pod]:
        """The pods that are nominated for a node or, with `CLUSTER`, for any."""

    def clear_nomination(self, pod: Pod) -> None: ...

    def waiting(self) -> Collection[WaitingPod]: ...

    def activate(self, pods: Iterable[Pod], *, after_backoff: bool = False) -> None:
        """Have these pending pods tried again, whatever they are waiting for: at once, or once
        their backoff has run out."""

    async def evict(self, victim: Pod, preemptor: Pod, node_name: str) -> None:
        """Preempt a pod. One whose binding has not been sent is rejected instead of deleted."""

    def gang_of(self, pod: Pod) -> Gang | None:
        """The answer of the pod's own profile."""

    async def preempt(self, cycle: Cycle) -> Nominate | None:
        """For `post_filter`: make room among the `preemptible` pods so that the least is lost,
        counting a broken gang whole. None if there is no way. A dry run evicts nobody."""

    async def would_place(self, pod: Pod, *, without: Iterable[Pod] = ()) -> Sequence[Pod]:
        """The pod and the waiting members of its gang, each on the node that it would get once
        those other pods are gone. Empty if they would not fit. Nothing changes."""

    @property
    def reviews_victims(self) -> bool:
        """Whether any extender wants a say in preemption."""

    async def review_victims(self, pod: Pod, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The candidates, as the extenders leave them."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run work that will end beside the scheduling loop. A failure is logged."""

    def every(self, seconds: float, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` before the first pod is scheduled and then again and again.

        Call this in the plugin's `__init__`. A failure is logged, and the next run goes ahead.
        """

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        """Call `action` between cycles, once this much time has passed. A failure is logged."""

    async def until(self, condition: Callable[[], bool], timeout: float) -> bool:
        """Wait for a condition on the stores or nodes. False if the time ran out first.

        Only for the binding hooks and spawned work: nothing changes during a cycle.
        """
