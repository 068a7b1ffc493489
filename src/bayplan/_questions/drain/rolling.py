"""A rolling replacement: add nodes, drain a batch, remove it, and go on from where that ends.

Where pods land in one batch decides what the next has to move. So the whole replacement is played
several times, each with other ties among nodes and other orders of arrival.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from bayplan._controllers.nodes import NewNode, NodeController
from bayplan._objects import NODE, ZONE, Pod
from bayplan._objects.node import INSTANCE_TYPE, pool_label
from bayplan._objects.pod_facts import is_ready
from bayplan._world.api import key_of
from bayplan._world.journal import PreemptedPod
from bayplan._world.progress import no_progress
from bayplan._world.world import World

from ..arrival_order import hardest_last, pod_size
from ..node_selection import NodeSelection
from ..steps import AddNodes, DrainNodes, RemoveNodes, has_empty_dir, steps_to_add
from .concerns import blockers, cautions, grouped, input_warnings
from .records import Batch, Concern, Move, RollingDrain
from .run import Before, DrainRun, cordon, renamed
from .verdict import prepare

_Order = Callable[[World, list[Pod]], list[Pod]]
_ORDERS: tuple[_Order, ...] = (
    hardest_last,
    lambda world, pods: sorted(pods, key=pod_size(world), reverse=True),
    lambda world, pods: sorted(pods, key=pod_size(world)),
    lambda world, pods: world.in_any_order(pods),
    lambda world, pods: world.in_any_order(pods),
)
_MOST_PLAYS, _PODS_IN_ALL_PLAYS = 20, 10_000
_UNLUCKY = Concern(
    "Order",
    "it sticks only with some ties among nodes or orders of arrival, and a drain leaves those to "
    "chance",
    (),
)


def check_rolling_drain(
    world: World, selection: NodeSelection, batch_size: int, surge: int | None
) -> tuple[RollingDrain, World]:
    """The answer, and the cluster as it ends. Without a `surge`, the least that works is found."""
    before, findings = prepare(world, selection), world.findings()
    batches = _batches(world, before, batch_size)
    controller = world.controller(NodeController)
    twins = [controller.new_node_like(world.api.find(NODE, n)) for batch in batches for n in batch]
    plays = min(max(_PODS_IN_ALL_PLAYS // max(len(before.evicted), 1), 1), _MOST_PLAYS)

    def verdict(surge: int) -> _RollingRun:
        """The first play that sticks, or else the first."""
        with world.progress(f"Replacing the nodes with a surge of {surge:,}", plays) as advance:
            first = _RollingRun(world, batches, twins, surge, 0)
            for number in range(1, 0 if first.blockers else plays):
                advance(number)
                if (other := _RollingRun(world, batches, twins, surge, number)).blockers:
                    other.blockers.append(_UNLUCKY)
                    return other
        return first

    if surge is None:
        shown, is_least = _least_surge(verdict, len(twins))
    else:
        shown, is_least = verdict(min(surge, len(twins))), False
    additions, deletes = _additions(batches, twins, shown.surge), has_empty_dir(before.evicted)
    answer = RollingDrain(
        not shown.blockers,
        tuple(name for batch in batches for name in batch),
        tuple(move for moves in shown.moves for move in moves),
        tuple(pod.key for pod in before.staying),
        tuple(shown.preemptions),
        tuple(shown.blockers),
        tuple(grouped(*((c.reason, c.message, pod) for c in shown.cautions for pod in c.pods))),
        (*shown.world.all_warnings(findings), *input_warnings(world, before)),
        tuple(shown.world.journal.launched),
        deletes,
        batch_size=batch_size,
        surge=shown.surge,
        is_least=is_least,
        batches=tuple(
            Batch(tuple(node.name for node, _ in added), batch, moves)
            for added, batch, moves in zip(
                additions, batches, [*shown.moves, *[()] * len(batches)], strict=False
            )
        ),
        stuck_at=len(shown.moves) if shown.blockers else None,
        steps=() if shown.blockers else tuple(_steps(batches, additions, deletes)),
    )
    return answer, shown.world


class _RollingRun:
    """One course of the replacement, on a fork, up to the batch at which it sticks."""

    def __init__(
        self,
        start: World,
        batches: list[tuple[str, ...]],
        twins: list[NewNode],
        surge: int,
        number: int,
    ) -> None:
        self.world = world = start.fork()
        self.surge = surge
        world.progress = no_progress
        if number:
            world.leave_to_chance(world.scheduler.random.getrandbits(32) + number)
        self.moves: list[tuple[Move, ...]] = []
        self.preemptions: list[PreemptedPod] = []
        self.blockers: list[Concern] = []
        self.cautions: list[Concern] = []
        self._first_names: dict[str, str] = {}
        """For each replacement, the name of the pod that it goes back to."""
        nodes = world.controller(NodeController)
        for added, batch in zip(_additions(batches, twins, surge), [*batches, ()], strict=True):
            nodes.join(added, added=True)
            world.settle()
            if batch:
                before = Before.of(world, batch)._replace(placed=[])
                cordon(world, batch)
                order = _ORDERS[number % len(_ORDERS)](world, before.evicted)
                self._note(DrainRun(world, before, order), is_shown=not number)
                if self.blockers:
                    return
                nodes.remove([world.api.find(NODE, name) for name in batch])

    def _note(self, run: DrainRun, *, is_shown: bool) -> None:
        def first(key: str) -> str:
            return self._first_names.get(key, key)

        def by_first_names(concerns: list[Concern]) -> list[Concern]:
            return [replace(each, pods=tuple(map(first, each.pods))) for each in concerns]

        self.blockers = by_first_names(blockers(run))
        self.cautions += by_first_names(cautions(run)) if is_shown or self.blockers else ()
        moves = run.moves.items()
        self.moves.append(tuple(replace(m, name=first(p.key).partition("/")[2]) for p, m in moves))
        self.preemptions += (renamed(each, self._first_names) for each in run.preemptions)
        self._first_names |= {new.key: first(old.key) for old, new in run.successors.items()}


def _batches(world: World, before: Before, size: int) -> list[tuple[str, ...]]:
    """The emptiest nodes go first, as their successors make room for the pods of fuller ones. Where
    there is a choice, a batch takes no more pods from a budget than it allows at once."""
    size_of, load = pod_size(world), dict.fromkeys(before.nodes, 0.0)
    demands, allowed = defaultdict[str, Counter[Hashable]](Counter), Counter[Hashable]()
    for pod in before.evicted:
        load[pod.node_name] += size_of(pod)
        for budget in world.eviction.budgets_of(pod) if is_ready(pod) else ():
            demands[pod.node_name][key_of(budget)] += 1
            allowed[key_of(budget)] = budget.status.disruptions_allowed
    left, batches = dict.fromkeys(sorted(load, key=load.__getitem__)), list[tuple[str, ...]]()
    while left:
        batch, taken = list[str](), Counter[Hashable]()
        while left and len(batch) < size:
            within = (
                name
                for name in left
                if all(not taken[k] or taken[k] + n <= allowed[k] for k, n in demands[name].items())
            )
            del left[chosen := next(within, next(iter(left)))]
            batch.append(chosen)
            taken.update(demands[chosen])
        batches.append(tuple(batch))
    return batches


def _additions(
    batches: list[tuple[str, ...]], twins: list[NewNode], surge: int
) -> list[list[NewNode]]:
    """The nodes that join before each batch, and after the last."""
    additions, start = [twins[:surge]], surge
    for batch in batches:
        additions.append(twins[start : (start := start + len(batch))])
    return additions


def _least_surge(verdict: Callable[[int], _RollingRun], most: int) -> tuple[_RollingRun, bool]:
    """It takes it that more is never worse. False if none works, or if Ctrl-C ends the search."""
    if not (best := verdict(0)).blockers or (best := verdict(most)).blockers:
        return best, not best.blockers
    too_few = 0
    with suppress(KeyboardInterrupt):
        while best.surge - too_few > 1:
            # The answer is mostly small, so the surge is doubled before any range is halved.
            play = verdict(min(max(2 * too_few, 1), (too_few + best.surge) // 2))
            too_few, best = (play.surge, best) if play.blockers else (too_few, play)
    return best, best.surge - too_few == 1


def _steps(
    batches: list[tuple[str, ...]], additions: list[list[NewNode]], deletes_empty_dirs: bool
) -> Iterator[AddNodes | DrainNodes | RemoveNodes]:
    for added, batch in zip(additions, [*batches, ()], strict=True):
        yield from steps_to_add(
            (node for node, _ in added), lambda labels: (pool_label(labels), ZONE, INSTANCE_TYPE)
        )
        if batch:
            yield from (DrainNodes(batch, deletes_empty_dirs), RemoveNodes(batch))
