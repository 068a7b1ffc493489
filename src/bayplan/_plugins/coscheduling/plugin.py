"""scheduler-plugins' PodGroup, which pods join by a label."""

from collections import Counter
from collections.abc import Hashable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

import msgspec

import bayplan as bp
from bayplan.objects import Fields, FinishedPod

from ..dynamic_resources.extended import extended_resources
from ..helpers import Arrivals, check_qualified_name
from .roster import Key, PodGroupPlugin, Roster
from .topology import topology_of

LABEL = "scheduling.x-k8s.io/pod-group"


class PodGroupSpec(Fields, frozen=True):
    min_member: int = 1
    min_resources: Mapping[str, str | int | float] = {}
    schedule_timeout_seconds: int = 0

    def __post_init__(self) -> None:
        for resource, quantity in self.min_resources.items():
            bp.amount(resource, quantity)


class PodGroupStatus(Fields, frozen=True):
    schedule_start_time: str | None = None


class PodGroup(Fields, frozen=True):
    metadata: bp.ObjectMeta
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class CoschedulingArgs(msgspec.Struct, frozen=True):
    permit_waiting_time_seconds: Annotated[int, msgspec.Meta(ge=0)] = 60
    pod_group_backoff_seconds: Annotated[int, msgspec.Meta(ge=0)] = 0
    pod_group_reject_percentage: Annotated[int, msgspec.Meta(ge=0, le=100)] = 10
    """It has no effect, since a gang never holds room for some members."""
    topology_levels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for level in self.topology_levels:
            check_qualified_name("topologyLevels", level)


class Coscheduling(PodGroupPlugin):
    Args = CoschedulingArgs
    fixed_order = True
    _kind = bp.Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", PodGroup)

    def __init__(self) -> None:
        super().__init__()
        self._extended = extended_resources(self.handle)
        self._arrivals = self.handle.shared(Arrivals)
        self._turns: dict[Key | None, tuple[float, int]] = {}
        self._backing_off: dict[Key | None, bool] = {}
        """True once an attempt has been refused, which is then owed another."""

    def sort_key(self, pod: bp.Pod, since: float) -> tuple[int, float, int]:
        """By priority and then arrival, however often a pod has failed. Members take the turn of
        the first of them, which their gang keeps until it has none."""
        turn = self._arrivals.of(pod)
        if key := self._key(pod):
            turn = self._turns[key] = min(turn, self._turns.get(key, turn))
        return -pod.priority, *turn

    def shape_key(self, pod: bp.Pod) -> Hashable:
        backs_off = self.args.pod_group_backoff_seconds and self._group_name(pod)
        return None if backs_off else super().shape_key(pod)

    def declare_gang(self, pod: bp.Pod) -> bp.Gang | None:
        if (found := self._find(pod)) is None:
            return None
        group, roster = found
        required, preferred = topology_of(pod, self.args.topology_levels)
        least = roster.least(group.spec.min_member)
        # Nodes do not count what a DeviceClass meets, and members that are done need nothing.
        uncounted = self._extended.classes if self._extended else ()
        resources = group.spec.min_resources if least == group.spec.min_member else {}
        timeout = group.spec.schedule_timeout_seconds or self.args.permit_waiting_time_seconds
        return bp.Gang(
            f"PodGroup {pod.namespace}/{group.metadata.name}",
            roster.members.values(),
            least,
            required_topology=required,
            preferred_topology=preferred,
            min_resources={r: bp.amount(r, n) for r, n in resources.items() if r not in uncounted},
            timeout=timeout or 60,
        )

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | None:
        if self._backing_off and self._key(cycle.pod) in self._backing_off:
            why = "it sits out podGroupBackoffSeconds"
            return bp.Reject(why, resolvable=False, code="PodGroupBlocked")
        return super().pre_filter(cycle, nodes)

    async def after_failure(self, cycle: bp.Cycle) -> None:
        if cycle.dry_run or not (seconds := self.args.pod_group_backoff_seconds):
            return
        key, gang = self._key(cycle.pod), self.declare_gang(cycle.pod)
        if key in self._backing_off:
            self._backing_off[key] = True
        elif gang and _is_waiting_for_room(gang):
            self._backing_off[key] = False
            self.handle.after(seconds, partial(self._end_backoff, key))

    def _end_backoff(self, key: Key | None) -> None:
        if self._backing_off.pop(key) and key in self._rosters:
            self._retry(self._rosters[key])

    def _forget(self, key: Key) -> None:
        super()._forget(key)
        self._turns.pop(key, None)

    def _group_name(self, pod: bp.Pod | FinishedPod) -> str:
        return pod.metadata.labels.get(LABEL, "")

    def _status(self, group: PodGroup, roster: Roster) -> Mapping[str, Any]:
        pods: list[Any] = [*roster.members.values(), *roster.finished.values()]
        phases, least = Counter(pod.status.phase for pod in pods), group.spec.min_member
        running, succeeded, failed = (phases[each] for each in ("Running", "Succeeded", "Failed"))
        started = group.status.schedule_start_time
        if roster.members and running + succeeded >= least:
            phase = "Running"
        elif roster.members:
            phase = "Scheduling" if len(roster.members) + succeeded >= least else "Pending"
        elif started and not pods:
            return {}  # Its pods have been cleaned up, and the last word on them stands.
        else:
            phase = "Finished" if succeeded >= least else "Failed" if failed else "Pending"
        owners = {pod.metadata.controller.name for pod in pods if pod.metadata.controller}
        started = started or (roster.written or {}).get("scheduleStartTime")
        if not started and phase != "Pending":
            started = datetime.fromtimestamp(self.handle.now(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {
            "phase": phase,
            "running": running,
            "succeeded": succeeded,
            "failed": failed,
            "occupiedBy": ",".join(f"{group.metadata.namespace}/{name}" for name in sorted(owners)),
            "scheduleStartTime": started,
        }


def _is_waiting_for_room(gang: bp.Gang) -> bool:
    return sum(bool(pod.node_name) for pod in gang.members) < gang.min_count <= len(gang.members)
