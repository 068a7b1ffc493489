"""`consolidate`: proposals are made and played until one meets no objection."""

from collections.abc import Iterator

import numpy as np

from bayplan._errors import InputError
from bayplan._manifests.instance_types import CAPACITY_TYPE
from bayplan._objects import NODE, POD, ZONE
from bayplan._objects.node import INSTANCE_TYPE, POOL_LABELS, zone_of
from bayplan._wording import counted, some
from bayplan._world.world import World

from ..drain import check_drain
from ..node_selection import NodeSelection
from ..steps import steps_to_add
from .columns import Columns
from .draining import Draining
from .offers import offers_for, with_nodes
from .playing import PlanRun
from .records import UNTRIED, BeforeAndAfter, Consolidation, Hold, StayingNode
from .scope import PlanScope, Proposal, Request, prepare
from .search import Deadline
from .spare import SpareCheck, zone_limits
from .steering import rehearsed, searched

_TELLING_LABELS = (*POOL_LABELS, INSTANCE_TYPE, ZONE, CAPACITY_TYPE)
_OTHER_STARTS, _PODS_OF_STARTS = 16, 20_000
_SEARCHING = 0.7
"""The share of the time left that one search gets. The rest is for confirming, and trying again."""


def free_nodes(world: World, request: Request, deadline: Deadline) -> tuple[Consolidation, World]:
    """The plan, and the World as it leaves it. In `world` itself, only Pending pods are placed."""
    every = world.api.objects[NODE].values()
    if not every:
        raise InputError("the input has no nodes")
    if request.selection:
        request.selection.check(every)
    if request.keep_spare == "zone" and len({zone_of(node.labels) for node in every}) < 2:
        raise InputError("--keep-spare zone needs nodes in two zones or more")
    return _Planner(world, request, deadline).answer()


class _Planner:
    def __init__(self, world: World, request: Request, deadline: Deadline) -> None:
        self._world, self._request, self._deadline = world, request, deadline
        self._spare = SpareCheck(world, request.keep_spare) if request.keep_spare else None
        self._as_given = world.fork() if world.pending_pods() and not request.steer else None
        prepare(world)
        with world.progress("Looking at what can move", None):
            self._offers = offers = offers_for(world) if request.autoscale else {}
            self._scope = scope = PlanScope(with_nodes(world, offers.values()), request, offers)
            self._columns = Columns(scope)
            if request.keep_spare == "zone":
                scope.limits += (more := list(zone_limits(scope, self._columns.problem)))
                self._columns.problem.limits.extend(limit for _, limit in more)
            self._needs = self._columns.needs()
            self._least_cost = self._needs.least(scope.cost)

    def answer(self) -> tuple[Consolidation, World]:
        scope, proposal = self._scope, self._propose(None)
        while objections := self._objections(proposal, play := self._play(proposal)):
            for node, hold in objections:
                scope.hold(node, hold)
            proposal = self._propose(proposal)
        freed, in_use = set(proposal.freed), scope.in_use(proposal)
        added = [self._offers[name] for name in proposal.added]
        staying = (
            StayingNode(name, tuple(scope.holds.get(name) or [proposal.holds.get(name, UNTRIED)]))
            for name in scope.selected
            if name not in freed
        )
        fewest = self._needs.least(np.ones(len(in_use))) if scope.prices else self._least_cost
        nodes = BeforeAndAfter(
            int((~scope.is_new).sum()),
            int(in_use.sum()),
            int(min(np.ceil(fewest - 1e-3), in_use.sum())),
        )
        answer = Consolidation(
            removable=tuple(proposal.freed),
            moves=play.planned_moves,
            steered=self._request.steer,
            steps=(
                *steps_to_add((each.new[0] for each in added), lambda _: _TELLING_LABELS),
                *play.steps,
            ),
            launched=tuple(each.record for each in added),
            staying=tuple(staying),
            nodes=nodes,
            price=self._price(proposal),
            prices={name: scope.prices[name] for name in proposal.freed if name in scope.prices},
            search=self._deadline.ending(),
            cautions=tuple(play.cautions),
            warnings=tuple(self._warnings(play)),
        )
        return answer, play.world

    def _propose(self, last: Proposal | None) -> Proposal:
        """Without the time for a new search, the last proposal makes do with fewer nodes."""
        scope, deadline = self._scope, self._deadline.share(_SEARCHING)
        is_fresh = last is None or bool(deadline.left)
        columns = Columns(scope) if last and is_fresh else self._columns
        bound = columns.needs().least(scope.cost) if last and is_fresh else self._least_cost
        with self._world.progress("Freeing nodes", len(scope.selected)) as advance:
            if self._request.steer:
                wish = searched(scope, columns, bound, deadline, advance) if is_fresh else last
                assert wish
                work = rehearsed(scope, wish, self._deadline.with_grace())
            else:
                kept = [name for name in (last.freed if last else ()) if name not in scope.holds]
                start = Proposal(kept, last.added, holds=last.holds) if last else Proposal()
                work = Draining(scope, columns, self._needs, advance).search(start, bound, deadline)
            proposal = scope.world.wait(work)
        # New nodes are worth nothing once the nodes that they were for have to stay.
        is_dearer = proposal.added and scope.cost_of(proposal) >= scope.cost_of(Proposal())
        return Proposal(holds=proposal.holds) if is_dearer else proposal

    def _play(self, proposal: Proposal) -> PlanRun:
        return PlanRun(self._with_added(self._world, proposal), proposal, self._request.steer)

    def _with_added(self, world: World, proposal: Proposal) -> World:
        return with_nodes(world, (self._offers[name] for name in proposal.added))

    def _starts(self, proposal: Proposal) -> Iterator[World]:
        """The cluster before the plan, and as other ties would have placed its Pending pods."""
        yield self._with_added(self._world, proposal)
        if self._as_given and any(pod.node_name for pod in self._world.journal.decided.values()):
            pods = len(self._world.api.objects[POD])
            for run in range(min(_OTHER_STARTS, _PODS_OF_STARTS // pods)):
                (world := self._as_given.fork()).scheduler.draw_ties(self._request.seed + run + 1)
                prepare(world)
                yield self._with_added(world, proposal)

    def _objections(self, proposal: Proposal, play: PlanRun) -> list[tuple[str, Hold]]:
        holds = play.holds
        if proposal.freed and not (holds or self._request.steer):
            for world in self._starts(proposal):
                at_once = check_drain(world, NodeSelection(proposal.freed))
                homes = {f"{each.namespace}/{each.name}": each.from_node for each in at_once.pods}
                holds += play.blame(at_once.blockers, homes)
        if holds or not self._spare:
            return holds
        needed, freed = self._spare.needed(play.world, proposal.freed), set(proposal.freed)
        # The next proposal must not free other nodes in their place.
        others = [n for n in self._scope.candidates if n not in freed] if needed else []
        why = ((name, proposal.holds.get(name, UNTRIED)) for name in others)
        return [*needed.items(), *((name, Hold(hold.reason, hold.message)) for name, hold in why)]

    def _price(self, proposal: Proposal) -> BeforeAndAfter | None:
        scope = self._scope
        if not scope.prices:
            return None
        prices = np.array([scope.prices.get(name, 0) for name in scope.names])
        after, least = prices @ scope.in_use(proposal), self._needs.least(prices)
        amounts = prices @ ~scope.is_new, after, min(least, after)
        return BeforeAndAfter(*(round(float(amount), 6) for amount in amounts))

    def _warnings(self, play: PlanRun) -> Iterator[str]:
        scope = self._scope
        yield from play.warnings(self._world)
        if scope.prices and (unpriced := [n for n in scope.names if n not in scope.prices]):
            yield (
                f"the price of {counted(len(unpriced), 'node')} is not known ({some(unpriced)}): "
                "the sums leave them out, and the search takes them to cost the median"
            )
        if self._request.autoscale and not self._offers:
            yield (
                "--autoscale adds no node, as no autoscaler can launch one that is known to be "
                "cheaper: it needs prices (--instance-types), and pools below their limits"
            )
        if self._spare:
            yield from self._spare.warnings()
