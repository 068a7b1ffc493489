"""What a simulation comes to. With camelCase keys these records are the JSON output."""

from collections.abc import Mapping

import msgspec


class Record(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Placement(Record, frozen=True):
    namespace: str
    name: str
    node: str | None
    message: str = ""
    """Why the pod has no node."""


class PreemptedPod(Record, frozen=True):
    """One victim of preemption. Pods and budgets are written `namespace/name`."""

    victim: str
    node: str
    preemptor: str
    broken_budgets: tuple[str, ...] = ()
    """The budgets that this preemption, with all its victims, overdrew."""


class NodeUse(Record, frozen=True):
    """Amounts are millicores for cpu, otherwise bytes or a count."""

    name: str
    allocatable: Mapping[str, int]
    requested: Mapping[str, int]


class Summary(Record, frozen=True):
    nodes: int
    scheduled: int
    unschedulable: int
    preempted: int
    scheduling_seconds: float
    """Queue, cycles and binding, but not loading."""


class Result(Record, frozen=True):
    summary: Summary
    pods: tuple[Placement, ...]
    """Those that needed a node, in the order decided."""
    preempted: tuple[str, ...]
    preemptions: tuple[PreemptedPod, ...]
    nodes: tuple[NodeUse, ...]
    warnings: tuple[str, ...]
    lost: tuple[str, ...] = ()
    """Pods of removed nodes that nothing brings back."""

    @property
    def fits(self) -> bool:
        return not (self.summary.unschedulable or self.lost)
