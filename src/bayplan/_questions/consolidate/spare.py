"""Could the cluster still lose a zone, or a node, once a plan is carried out?

`outage` says what each loss takes, and has the last word: it knows what dead nodes and their
Terminating pods do to spread and affinity. But it leaves a StatefulSet's pods unreplaced, tries few
orders and names no node. So first, trials place every lost pod in many orders, as once the dead
nodes are cleared away, and tell which freed node would help.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from itertools import product
from random import Random

import numpy as np

from bayplan._cluster import Floats
from bayplan._controllers.nodes import NodeController
from bayplan._objects import NODE, NodeObject, Pod
from bayplan._objects.node import zone_of
from bayplan._wording import some
from bayplan._world.world import World

from ..arrival_order import pod_size
from ..outage import failures, lose_each
from .records import Hold
from .rehearsal import Rehearsal, equivalence_key
from .scope import PlanScope
from .search import Problem

_MOST_ORDERS, _MOST_PLACEMENTS = 48, 5000
_MOST_KEPT_FOR_OUTAGE = 5


def zone_limits(scope: PlanScope, problem: Problem) -> Iterator[tuple[Hold, tuple[Floats, float]]]:
    """So that the search spreads what it keeps: the other zones must have the room for all pods
    that can run in them, or at least lose none of what they have."""
    zones = np.array([zone_of(node.labels) for node in scope.rehearsal.cluster.nodes])
    for zone in sorted(set(zones.tolist())):
        outside = zones != zone
        pods = (problem.masks @ outside)[problem.mask_of] | outside[problem.home]
        sizes = problem.size[pods].sum(0, dtype=float)
        for size, room in zip(sizes, problem.room.T * outside, strict=True):
            if least := min(size, room[~problem.is_new].sum(dtype=float)):
                yield _spare_hold("zone"), (-room / least, 1e-9 - 1)


class SpareCheck:
    def __init__(self, start: World, unit: str) -> None:
        """`start` is the World before any plan."""
        self._start, self._unit, self._kept_for_outage = start, unit, 0
        self._fatal_losses: list[str] = []
        self._left_pending: dict[str, str] = {}

    def needed(self, after: World, names: Iterable[str]) -> dict[str, Hold]:
        """Those of the freed nodes that must stay after all."""
        unit, freed = self._unit, {name: self._start.api.find(NODE, name) for name in names}
        needed, self._fatal_losses = after.wait(_needed_in_trials(after, freed, unit))
        if needed:
            return needed
        found = _left_pending(after, freed, unit) if freed else {}
        known = _left_pending(self._start, (), unit) if found else {}
        self._left_pending = {name: loss for name, loss in found.items() if name not in known}
        if not self._left_pending or self._kept_for_outage == _MOST_KEPT_FOR_OUTAGE:
            return {}
        self._kept_for_outage += 1
        losses = set(self._left_pending.values())
        return {min(freed, key=lambda n: zone_of(freed[n].labels) in losses): _spare_hold(unit)}

    def warnings(self) -> Iterator[str]:
        """About the last plan that was checked."""
        if self._left_pending:
            yield (
                "the plan does not keep enough to spare: after it, the loss of "
                f"{some(sorted(set(self._left_pending.values())))} would leave pods of "
                f"{some(list(self._left_pending))} Pending"
            )
        if self._fatal_losses:
            yield (
                f"the loss of {some(self._fatal_losses)} would leave pods Pending even with all "
                "nodes kept: bayplan outage says which"
            )


def _spare_hold(unit: str) -> Hold:
    return Hold("Spare", f"it is room to spare for the loss of a {unit}")


async def _needed_in_trials(
    after: World, freed: Mapping[str, NodeObject], unit: str
) -> tuple[dict[str, Hold], list[str]]:
    """The freed nodes without which some loss would leave a pod Pending, and the losses that would
    do so even with them. `freed` has the nodes as they were before their cordon."""
    rehearsal, size, losses = Rehearsal(after), pod_size(after), failures(after, unit)
    needed, fatal = dict[str, Hold](), dict[str, None]()
    orders = min(_MOST_ORDERS, 1 + _MOST_PLACEMENTS // (1 + len(rehearsal.cluster.pods)))

    async def rescuer(pod: Pod, lost: Collection[str]) -> str:
        with rehearsal.trial() as trial:
            for name in [n for n in freed if n not in needed and n not in lost]:
                trial.put(NODE, freed[name])
            return await trial.place(rehearsal.stand_in(pod)) or ""

    with rehearsal.trial() as outer:
        for order, (domain, failure) in product(range(orders), losses.items()):
            lost, pods = failure.nodes, [each.pod for each in failure.lost if each.controller]
            Random(order).shuffle(pods)
            if order % 2 == 0:  # The largest last is mostly the unlucky order, but not always.
                pods.sort(key=size)
            known, hopeless = len(needed), set[Hashable]()
            with rehearsal.trial() as trial:
                rehearsal.cordon(trial, lost)
                for pod in pods:
                    rehearsal.take_off(trial, pod)
                for pod in pods:
                    if equivalence_key(pod) in hopeless or await trial.place(
                        rehearsal.stand_in(pod)
                    ):
                        continue
                    if (name := await rescuer(pod, lost)) in freed and name not in needed:
                        needed[name] = _spare_hold(unit)
                        trial.put(NODE, freed[name])
                        await trial.place(rehearsal.stand_in(pod))
                    else:
                        hopeless.add(equivalence_key(pod))
                        fatal[domain or "the nodes without a zone"] = None
            for name in list(needed)[known:]:
                outer.put(NODE, freed[name])
    return needed, list(fatal)


def _left_pending(world: World, without: Collection[str], unit: str) -> dict[str, str]:
    """As `outage` finds them: the workloads of which a loss leaves pods Pending, and that loss."""
    world = world.fork()
    gone = [node for node in world.api.objects[NODE].values() if node.name in without]
    world.controller(NodeController).remove(gone)
    domains = {zone_of(node.labels) for node in world.api.objects[NODE].values()}
    if not (any(domains) if unit == "zone" else domains):
        return {}
    return {
        workload.name: scenario.name
        for scenario in lose_each(world, unit).scenarios
        for workload in scenario.workloads
        if any(cause.reason == "Unschedulable" for cause in workload.causes)
    }
