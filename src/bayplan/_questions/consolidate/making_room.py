"""`consolidate --for`: the fewest moves after which some pods fit."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from bayplan._objects import POD, Pod
from bayplan._objects.podspec import SchedulingGate
from bayplan._scheduler.trial import Trial
from bayplan._wording import counted
from bayplan._world.world import World

from .columns import Columns
from .playing import PlanRun
from .records import Hold, Room
from .scope import PlanScope, Proposal, Request, prepare
from .search import NOWHERE, Deadline, LayoutSearch
from .wanted import in_each_domain, lacking, pods_named

_GATE = SchedulingGate("bayplan/room")
_ATTEMPTS, _RUNS_OF_A_GANG, _NODES_CLEARED = 8, 4, 200


def make_room(
    world: World, name: str, request: Request, deadline: Deadline
) -> tuple[Room, World | None]:
    """The plan, and the World as it leaves it."""
    asked = pods_named(world, name)
    # Those of a manifest, and those behind a gate, come after the moves, and are not to preempt.
    later = [p for p in asked if p.spec.scheduling_gates or not p.metadata.resource_version]
    for pod in later:
        if pod.spec.scheduling_gates:
            world.warnings.add("its scheduling gates are taken to be removed", f"Pod {pod.key}")
        world.api.put(POD, replace(pod, spec=replace(pod.spec, scheduling_gates=(_GATE,))))
    prepare(world)
    scope = PlanScope(world.fork(), dataclasses.replace(request, steer=True), {})
    proposal, wanted, message = Proposal(), asked, ""
    for attempt in range(_ATTEMPTS):
        for run in range(_RUNS_OF_A_GANG if asked[1:] and proposal.moves else 1):
            fork = world.fork()
            if run:
                fork.leave_to_chance(request.seed + run)
            play = PlanRun(fork, proposal, steered=True)
            for pod in later:
                spec = replace(pod.spec, scheduling_gates=(), preemption_policy="Never")
                fork.api.put(POD, replace(pod, spec=spec))
            fork.settle()
            nodes = {pod.key: (fork.api.current(pod) or pod).node_name or None for pod in asked}
            if (holds := play.holds) or not all(nodes.values()):
                break
        else:
            found = Room(
                fits=True,
                pods=nodes,
                moves=play.planned_moves,
                steps=tuple(play.steps),
                search=deadline.ending(),
                cautions=tuple(c for c in play.cautions if c.reason != "PendingPods"),
                warnings=play.warnings(world),
            )
            return found, fork
        for node, hold in holds:
            scope.hold(node, hold)
        if holds:
            message = f"{holds[0][1].pod} cannot move: {holds[0][1].message}"
        elif stuck := [now for p in asked if not nodes[p.key] and (now := fork.api.current(p))]:
            # The rest is about preemption, which this question has turned off, and not the pod.
            message = fork.why_pending(stuck[0]).partition(" preemption: ")[0]
            message = message.removesuffix(" no new claims to deallocate,")
        # Pods that are ahead in the queue take the room first, so they need some too.
        ahead = (p for p in world.pending_pods() if (now := fork.api.current(p)) and now.node_name)
        wanted = list({pod.uid: pod for pod in (*wanted, *ahead)}.values())
        waiting = [p for p in map(world.api.current, wanted) if p and not p.node_name]
        with world.progress("Making room", None):
            moves = _fewest_moves(scope, waiting, deadline.share(0.7), request.seed + attempt)
        if not moves or moves == proposal.moves:
            message = _why_not(scope, waiting) or message
            break
        proposal = Proposal(moves=moves)
    nodes = dict.fromkeys(pod.key for pod in asked)
    ending, warnings = deadline.ending(), play.warnings(world)
    return Room(fits=False, pods=nodes, message=message, search=ending, warnings=warnings), None


def _why_not(scope: PlanScope, pods: Sequence[Pod]) -> str:
    if short := lacking(scope.world, pods):
        return short
    if (most := scope.request.max_moves) < np.inf:
        return f"no way was found with at most {counted(int(most), 'move')}"
    return ""


def _fewest_moves(
    scope: PlanScope, wanted: list[Pod], deadline: Deadline, seed: int
) -> list[tuple[Pod, str]] | None:
    if not wanted or lacking(scope.world, wanted):
        return None
    columns, best, most = Columns(scope, wanted), None, scope.request.max_moves
    # The search may pass through plans with too many moves on its way to the fewest.
    unbounded = dataclasses.replace(columns.problem, max_moves=np.inf)
    problems = list(in_each_domain(scope.world, unbounded, wanted))
    for index, problem in enumerate(problems):
        search = LayoutSearch(problem, 0, deadline.share(1 / min(len(problems) - index, 4)), seed)
        search.make_room()
        if NOWHERE not in search.best.where and 0 < len(search.moves) <= most:
            best = [(columns.pods[pod], scope.names[node]) for pod, node in search.moves]
            most = len(best) - 1
        if not deadline.left or not most:
            break
    if best and scope.world.wait(_agrees(scope, best)):
        return best
    return scope.world.wait(_by_clearing_nodes(scope, wanted, deadline.with_grace()))


async def _agrees(scope: PlanScope, moves: list[tuple[Pod, str]]) -> bool:
    with scope.rehearsal.trial():
        return all([await scope.rehearsal.move(pod, node) for pod, node in moves])


async def _by_clearing_nodes(
    scope: PlanScope, wanted: list[Pod], deadline: Deadline
) -> list[tuple[Pod, str]] | None:
    """For what the columns cannot count, such as devices: pod by pod, with the real plugins."""
    rehearsal, moves = scope.rehearsal, list[tuple[Pod, str]]()

    async def clear(trial: Trial, pod: Pod, name: str) -> list[tuple[Pod, str]] | None:
        others = [p for p in scope.movable[name] if rehearsal.cluster.pods[p.uid].node_name == name]
        for other in others:
            rehearsal.take_off(trial, other)
        if not await trial.place(rehearsal.stand_in(pod), name):
            return None
        others = [p for p in others if not await trial.place(rehearsal.stand_in(p), name)]
        found = await rehearsal.disperse(trial, others)
        return None if isinstance(found, Hold) else found

    with rehearsal.trial() as outer:
        for pod in wanted:
            if await outer.place(rehearsal.stand_in(pod)):
                continue
            counts: dict[str, int] = {}
            for name in (name for name, pods in scope.movable.items() if pods and deadline.left):
                with rehearsal.trial() as trial:
                    if cleared := await clear(trial, pod, name):
                        counts[name] = len(cleared)
                if counts.get(name) == 1 or len(counts) == _NODES_CLEARED:
                    break
            if not counts:
                return None
            moves += await clear(outer, pod, min(counts, key=counts.__getitem__)) or []
    return moves if len(moves) <= scope.request.max_moves else None
