"""What a drain comes to. Pods are written `namespace/name`, under the names that they have now."""

from typing import Literal

from bayplan._world.journal import LaunchedNode, PreemptedPod, Record

from ..steps import AddNodes, DrainNodes, RemoveNodes

Reason = Literal[
    "Unschedulable",
    "PinnedVolume",
    "ComesBack",
    "Preemption",
    "Budget",
    "NoController",
    "Quota",
    "Admission",
    "OrderedReady",
    "MultiAttach",
    "MissingDriver",
    "Finalizer",
    "Job",
    "Unreachable",
    "Order",
    "LocalStorage",
    "Downtime",
    "Replacement",
    "PendingPods",
]


class Move(Record, frozen=True):
    namespace: str
    name: str
    from_node: str
    node: str | None
    """Where its replacement goes."""
    message: str = ""
    """Why there is no node."""


class Concern(Record, frozen=True):
    reason: Reason
    message: str
    pods: tuple[str, ...]


class Drain(Record, frozen=True):
    safe: bool
    """There are no blockers."""
    nodes: tuple[str, ...]
    pods: tuple[Move, ...]
    staying: tuple[str, ...]
    """DaemonSets' pods and static pods."""
    preemptions: tuple[PreemptedPod, ...]
    blockers: tuple[Concern, ...]
    cautions: tuple[Concern, ...]
    warnings: tuple[str, ...]
    launched: tuple[LaunchedNode, ...] = ()
    deletes_empty_dirs: bool = False


class Batch(Record, frozen=True):
    added: tuple[str, ...]
    """The new nodes that join before it."""
    nodes: tuple[str, ...]
    pods: tuple[Move, ...]


class RollingDrain(Drain, frozen=True, kw_only=True):
    """A pod is in `pods` once for each time that it moves."""

    batch_size: int
    surge: int
    is_least: bool
    """A search has found that the surge works, and that one less does not."""
    batches: tuple[Batch, ...]
    """All that are planned. Those after the one that sticks move no pods."""
    stuck_at: int | None
    """The batch that has the blockers, counted from 1."""
    steps: tuple[AddNodes | DrainNodes | RemoveNodes, ...]
    """Empty unless it is safe."""
