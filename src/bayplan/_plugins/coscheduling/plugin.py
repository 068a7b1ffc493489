"""Members wait at Permit until there are enough of them, and let go as soon as there cannot be."""

from collections.abc import Hashable, Iterator
from typing import Annotated, Any

import msgspec

import bayplan as bp

from ..dynamic_resources.tracking import extended_resources
from .feasibility import why_it_cannot_fit
from .gang import POD_GROUP, Gang, PodGroup, gang_key

_LONGEST_WAIT = 15 * 60


class CoschedulingArgs(msgspec.Struct, frozen=True):
    permit_waiting_time_seconds: Annotated[int, msgspec.Meta(ge=0)] = 60
    pod_group_backoff_seconds: Annotated[int, msgspec.Meta(ge=0)] = 0
    pod_group_reject_percentage: Annotated[int, msgspec.Meta(ge=0, le=100)] = 10


class Coscheduling(bp.Plugin):
    Args = CoschedulingArgs

    def __init__(self) -> None:
        self._gangs: dict[Hashable, Gang] = {}
        self._resting: set[Gang] = set()
        self._backing_off: set[Gang] = set()
        self._serials = 0
        self._extended = extended_resources(self.handle)
        self._groups = self.handle.watch(POD_GROUP, self._on_group)
        self._pods = self.handle.watch(bp.POD, self._on_pod)
        self.handle.watch(bp.NODE, self._on_node)

    # The queue

    def sort_key(self, pod: bp.Pod, since: float) -> tuple[int, float, int]:
        """By priority and then age, where members are as old as their gang and so come together."""
        gang, group = self._find(pod)
        if gang is None or group is None:
            return -pod.priority, since, self._next_serial()
        return -pod.priority, *self._turn(gang, group, since)

    def wake_key(self, pod: bp.Pod) -> Hashable:
        return gang_key(pod)

    def could_help(self, pod: bp.Pod, event: bp.Event[Any]) -> bool:
        gang, group = self._find(pod)
        if gang is None or group is None:
            return False
        if event.kind is bp.POD:
            other: bp.Pod = event.object
            # Members that give up their room look like deleted pods. If that woke gangs that
            # failed without them in the way, those would wake each other for ever.
            if gang.gave_up and self._is_pending_member(other) and other.uid not in gang.rivals:
                return False
            if event.change is bp.Change.ADDED and not any(
                role.rules.terms or role.rules.spread for role in gang.roles(pod)
            ):
                return False
        return not self._why_blocked(pod, gang, group)

    # Finding a node

    def pre_filter(self, cycle: bp.Cycle, nodes: bp.Nodes) -> bp.Reject | None:
        """Its refusals are unresolvable, which keeps the pod from preempting in vain."""
        if (key := gang_key(cycle.pod)) is None:
            return None
        gang, group = self._find(cycle.pod)
        if gang is None or group is None:
            why = f"PodGroup {'/'.join(key)} not found"
            return bp.Reject(why, resolvable=False, code="PodGroupNotFound")
        why = self._why_blocked(cycle.pod, gang, group) or self._why_backing_off(cycle, gang)
        return bp.Reject(why, resolvable=False, code="PodGroupBlocked") if why else None

    async def post_filter(self, cycle: bp.Cycle, verdict: bp.Verdict) -> None:
        gang, group = self._find(cycle.pod)
        if gang and group and gang.waiting and not (cycle.dry_run or self._awaits_room(cycle.pod)):
            gang.stuck[cycle.pod.uid] = placed = self._placed(gang)
            self._retry_or_give_up(gang, group, placed)

    # Binding

    def permit(self, cycle: bp.Cycle, node: bp.Node) -> bp.Reject | bp.Wait | None:
        if gang_key(cycle.pod) is None:
            return None
        gang, group = self._find(cycle.pod)
        if gang is None or group is None:
            return bp.Reject("PodGroup not found", code="PodGroupNotFound")
        if (placed := self._placed(gang)) >= group.spec.min_member:
            self._allow(gang)
            return None
        now = self.handle.now()
        if not gang.waiting:
            seconds = group.spec.schedule_timeout_seconds or self.args.permit_waiting_time_seconds
            gang.deadline = now + min(seconds or 60, _LONGEST_WAIT)
            gang.stuck.clear()
            self._activate_members(gang)
        gang.set_waiting([cycle.pod.uid], True)
        gang.stuck.pop(cycle.pod.uid, None)
        self._retry_or_give_up(gang, group, placed)
        return bp.Wait(max(round(gang.deadline - now, 3), 0))

    def unreserve(self, cycle: bp.Cycle, node_name: str) -> None:
        """A member that was preempted, or that another plugin refused, may yet come back."""
        gang, _ = self._find(cycle.pod)
        if gang is not None and cycle.pod.uid in gang.waiting:
            gang.set_waiting([cycle.pod.uid], False)
            if self.handle.now() > gang.deadline - 0.01:
                self._give_up(gang, "its members did not all find a node in time")

    # Gathering

    def _why_blocked(self, pod: bp.Pod, gang: Gang, group: PodGroup) -> str:
        least = group.spec.min_member
        if (wanted := least - self._placed(gang)) <= 0:
            return ""
        # `explain` may ask about a pod that it has changed, or taken off its node.
        if (size := len(gang.members) + (pod.uid not in gang.members)) < least:
            return f"{gang} has {size} of the {least} pods that it needs"
        by_devices = self._extended.classes if self._extended else ()
        return why_it_cannot_fit(self.handle.nodes, pod, gang, group, wanted, by_devices)

    def _why_backing_off(self, cycle: bp.Cycle, gang: Gang) -> str:
        if not gang.gave_up:
            return ""
        left = gang.gave_up_at + self.args.pod_group_backoff_seconds - self.handle.now()
        if cycle.pod.uid in gang.resting:
            if not cycle.dry_run:
                gang.resting.remove(cycle.pod.uid)
        elif left <= 0:
            return ""
        elif not (cycle.dry_run or gang in self._backing_off):
            self._backing_off.add(gang)
            self.handle.after(left, lambda: self._end_backoff(gang))
        return f"{gang} gave up its room, as {gang.gave_up}"

    def _retry_or_give_up(self, gang: Gang, group: PodGroup, placed: int) -> None:
        """Once every member has been tried, those that failed before others were placed get
        another try, since they may need to be near them. Failing that, the gang gives up."""
        if not (gang.stuck and gang.stuck.keys() >= gang.role_of.keys()):
            return
        least = group.spec.min_member
        if again := [pod for pod in gang.unbound() if gang.stuck[pod.uid] < placed]:
            for pod in again:
                del gang.stuck[pod.uid]
            self.handle.activate(again)
        elif 100 * (least - placed) > self.args.pod_group_reject_percentage * least:
            self._give_up(gang, f"only {placed} of the {least} pods that it needs found a node")

    def _allow(self, gang: Gang) -> None:
        for member in self._waiting(gang):
            member.allow(self.name)
        gang.set_waiting(gang.waiting, False)
        gang.gave_up = ""

    def _give_up(self, gang: Gang, why: str) -> None:
        gang.gave_up, gang.gave_up_at = why, self.handle.now()
        gang.rivals = frozenset(each.pod.uid for each in self.handle.waiting()) - {*gang.members}
        for member in self._waiting(gang):
            member.reject(self.name, f"{gang} gave up its room, as {why}")
        gang.set_waiting(gang.waiting, False)
        members = gang.unbound()
        for pod in members:
            self.handle.clear_nomination(pod)
        # Each is refused once, right away, so that `could_help` decides when it is next tried.
        gang.resting = {pod.uid for pod in members}
        self._resting.add(gang)
        self.handle.activate(members)

    def _activate_members(self, gang: Gang) -> None:
        if not self.handle.dry_run:
            gang.resting.clear()
            self.handle.activate(gang.unbound())

    def _end_backoff(self, gang: Gang) -> None:
        self._backing_off.remove(gang)
        gang.gave_up = ""
        self._activate_members(gang)

    # The cluster

    def _on_group(self, event: bp.Event[PodGroup]) -> None:
        old, new, meta = event.old, event.new, event.object.metadata
        gang = self._gangs.get((meta.namespace, meta.name))
        if gang is None or self.handle.dry_run or (old and new and old.spec == new.spec):
            return
        if new is None:
            gang.turn = None
            self._give_up(gang, "it was deleted")
            return
        # Now, so that groups of the same second are in the order in which they were made.
        self._turn(gang, new, self.handle.now())
        if self._placed(gang) >= new.spec.min_member:
            self._allow(gang)
        self._activate_members(gang)

    def _on_pod(self, event: bp.Event[bp.Pod]) -> None:
        old, new = event.old, event.new
        if old and old.node_name and (new is None or new.finished):
            self._stop_resting()
        key = None if new is None or _is_out(new) else gang_key(new)
        if old and gang_key(old) != key and (left := self._gangs.get(gang_key(old))):
            self._remove_member(left, old)
        if new is None or key is None:
            return
        gang = self._gangs.get(key) or self._gangs.setdefault(key, Gang(*key))
        joins = new.uid not in gang.members
        gang.put(new)
        group = self._groups.get(gang.name, gang.namespace)
        if joins and group and (gang.resting or len(gang.members) == group.spec.min_member):
            self._activate_members(gang)

    def _remove_member(self, gang: Gang, pod: bp.Pod) -> None:
        gang.drop(pod.uid)
        if self.handle.dry_run and (gang.members or gang.turn):  # The member will be back.
            return
        if gang.waiting and (group := self._groups.get(gang.name, gang.namespace)):
            if len(gang.members) < group.spec.min_member:
                self._give_up(gang, "it lost a member")
            else:  # The spare members may find room where this one was.
                gang.stuck.clear()
                self._activate_members(gang)
        if not gang.members:
            del self._gangs[gang.namespace, gang.name]
            self._resting.discard(gang)

    def _on_node(self, event: bp.Event[bp.NodeObject]) -> None:
        if event.new and not (event.old and event.new.schedules_like(event.old)):
            self._stop_resting()

    def _stop_resting(self) -> None:
        """Room may have come free. A resting member is not yet waiting for events and would miss
        this one, so its next attempt must be a real one."""
        while self._resting and not self.handle.dry_run:
            self._resting.pop().resting.clear()

    def _find(self, pod: bp.Pod) -> tuple[Gang | None, PodGroup | None]:
        if (key := gang_key(pod)) is None:
            return None, None
        return self._gangs.get(key) or Gang(*key), self._groups.get(key[1], key[0])

    def _turn(self, gang: Gang, group: PodGroup, now: float) -> tuple[float, int]:
        if gang.turn is None:
            created = group.metadata.creation_timestamp
            gang.turn = created.timestamp() if created else now, self._next_serial()
        return gang.turn

    def _next_serial(self) -> int:
        self._serials += 1
        return self._serials

    def _placed(self, gang: Gang) -> int:
        return int(self.handle.nodes.count(gang.selector).sum())

    def _waiting(self, gang: Gang) -> Iterator[bp.WaitingPod]:
        every = self.handle.waiting() if gang.waiting else ()
        return (each for each in every if each.pod.uid in gang.waiting)

    def _is_pending_member(self, pod: bp.Pod) -> bool:
        current = self._pods.get(pod.name, pod.namespace)
        return bool(gang_key(pod) and current and current.uid == pod.uid and not current.node_name)

    def _awaits_room(self, pod: bp.Pod) -> bool:
        node = self.handle.node(self.handle.nomination(pod))
        return node is not None and any(other.terminating for other in node.pods)


def _is_out(pod: bp.Pod) -> bool:
    return pod.finished or pod.terminating or bool(pod.spec.scheduling_gates)
