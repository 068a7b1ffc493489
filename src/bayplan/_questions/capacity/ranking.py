"""Which nodes to buy: pools and instance types, ranked by what it costs to make the pods fit.

Every figure that is shown is what `--pool` gives for that pool alone. A catalogue is too long for
that, so each type gets an estimate that errs low. If that could beat the last place, the type gets
one simulation with as many nodes as that price buys, and is sized only if they are enough.
"""

from collections import ChainMap, Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from math import prod
from operator import le
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from bayplan._controllers.nodes import NodeController
from bayplan._controllers.workloads import WorkloadManager
from bayplan._errors import InputError
from bayplan._framework import SchedulingError
from bayplan._manifests.instance_types.instance_type import ARCH
from bayplan._manifests.manifest import MAX_POOL_NODES
from bayplan._objects import HOSTNAME, NODE, POD, NodeObject, Pod
from bayplan._objects.node import zone_of
from bayplan._objects.pod_facts import equivalent_pods, stays_with_node
from bayplan._wording import counted, some
from bayplan._world.progress import no_progress
from bayplan._world.world import World

from ..cost import total
from .pool import PoolSize, RankedPool, Sizer, remove_idle_nodes

PLACES = 5
_MOST_SIZED = 40


class _Rank(NamedTuple):
    """Less is better."""

    left_over: int
    is_unpriced: bool
    price: float
    node_count: int
    price_of_one: float

    @staticmethod
    def of(left_over: int, node_count: int, price: float | None, each: float | None) -> "_Rank":
        return _Rank(left_over, price is None or each is None, price or 0, node_count, each or 0)


class _Estimate(NamedTuple):
    rank: _Rank
    pool: str
    room: tuple[float, ...]
    """What a new node has for the Pending pods, by resource."""
    likeness: Hashable
    """Equal for types that suit the same pods in the same zones."""


class _Place(NamedTuple):
    rank: _Rank
    shown: RankedPool
    estimate: _Estimate
    sizer: Sizer

    @property
    def surprises(self) -> int:
        """The pods that are left over though the estimate did not expect it."""
        return self.rank.left_over - self.estimate.rank.left_over


def rank_pools(world: World, wanted: Sequence[str]) -> PoolSize:
    """The size of the best, with the ranking. `world` must not have started."""
    named = {name for name in wanted if not is_pattern(name)}
    alternatives = [*sorted(named), *(name.rpartition("/")[0] for name in wanted)]
    warnings: list[str] = []
    with world.progress("Trying pools", None):
        estimates = _estimates(world, wanted, alternatives, warnings)
        contest = _Contest(world, alternatives, max(PLACES, len(named)))
        # The largest type shows how many pods can be helped at all.
        largest = min(estimates, key=lambda each: (each.rank.left_over, -prod(each.room)))
        for estimate in dict.fromkeys([largest, *estimates]):
            contest.enter(estimate, is_named=estimate.pool in named)
        best = contest.sized[0].sizer.in_both_orders()
    if unpriced := sorted(each.pool for each in estimates if each.rank.is_unpriced):
        warnings.append(
            f"no price is known for {some(unpriced)}: such pools come last, the one with fewest "
            "nodes first. A NodePool's spec.price or --instance-types gives prices"
        )
    if contest.untried:
        warnings.append(
            f"at most {_MOST_SIZED} types are sized, and {counted(contest.untried, 'other')} "
            "might have made the list: narrow the pattern"
        )
    shown = (each.shown for each in contest.sized)
    return replace(
        best,
        warnings=(*best.warnings, *warnings),
        ranking=tuple(p for n, p in enumerate(shown) if n < contest.places or p.pool in named),
        candidate_count=len(estimates),
    )


class _Contest:
    def __init__(self, world: World, alternatives: list[str], places: int) -> None:
        self._world, self._alternatives, self.places = world, alternatives, places
        self.sized: list[_Place] = []
        """The best first."""
        self.untried = 0
        self._too_few: list[tuple[_Estimate, int]] = []

    def enter(self, estimate: _Estimate, *, is_named: bool) -> None:
        if not is_named and len(self.sized) >= self.places:
            if not self._may_beat(self.sized[self.places - 1], estimate):
                return
            if len(self.sized) >= _MOST_SIZED:
                self.untried += 1
                return
        shown = (sizer := Sizer(self._world, estimate.pool, self._alternatives)).search()
        each = None if estimate.rank.is_unpriced else estimate.rank.price_of_one
        rank = _Rank.of(shown.left_over, shown.extra_node_count, shown.hourly, each)
        self.sized.append(_Place(rank, shown, estimate, sizer))
        self.sized.sort(key=lambda place: (place.rank, place.shown.pool))

    def _may_beat(self, last: _Place, estimate: _Estimate) -> bool:
        hope = estimate.rank.left_over + min(each.surprises for each in self.sized)
        if estimate.rank._replace(left_over=hope) >= last.rank:
            return False
        if (hope, estimate.rank.is_unpriced) < last.rank[:2]:
            return True
        each = estimate.rank.price_of_one
        count = int(round(last.rank.price / each, 6)) if each else last.rank.node_count
        for other, tried in self._too_few:
            is_no_better = all(map(le, (count, *estimate.room), (tried, *other.room)))
            if is_no_better and other.likeness == estimate.likeness:
                return False
        sizer = Sizer(self._world, estimate.pool, self._alternatives)
        count = min(count, MAX_POOL_NODES // 2)
        if sizer.attempt(sizer.least + count, probe=False).ranked.left_over <= last.rank.left_over:
            return True
        self._too_few.append((estimate, count))
        return False


def is_pattern(name: str) -> bool:
    return any(sign in name for sign in "*?[")


def _matching(world: World, wanted: str, warnings: list[str]) -> dict[str, list[NodeObject]]:
    """The pools that a name or pattern stands for, each with a node of each of its zones."""
    nodes, found = world.controller(NodeController), dict[str, list[NodeObject]]()
    if not is_pattern(wanted):
        return {wanted: nodes.pools.samples(wanted)}
    base, slash, pattern = wanted.rpartition("/")
    in_use = {
        node.labels.get(ARCH) for node in (nodes.pools.samples(base) if base else nodes.at_start)
    }
    for name in world.inventory.instance_types.known:
        with suppress(InputError):  # It is not sold there.
            samples = nodes.pools.samples(base + slash + name) if fnmatchcase(name, pattern) else []
            if samples := [node for node in samples if not nodes.is_lost(node)]:
                found[base + slash + name] = samples
    if not found:
        raise InputError(
            f"--pool {wanted!r} matches no instance type that is known to be sold there: "
            "--instance-types describes more"
        )
    usual = {name: each for name, each in found.items() if each[0].labels.get(ARCH) in in_use}
    if usual and (others := sorted(found.keys() - usual)):
        warnings.append(
            f"{some(others)}: left out for being of another architecture, on which the images "
            "may not run. A pattern that matches only such types ranks them"
        )
    return usual or found


def _estimates(
    world: World, wanted: Sequence[str], alternatives: list[str], warnings: list[str]
) -> list[_Estimate]:
    """From the pods that are left Pending without any new node. The best comes first."""
    world = world.fork()
    nodes, world.progress = world.controller(NodeController), no_progress
    candidates = dict(ChainMap(*(_matching(world, name, warnings) for name in wanted)))
    remove_idle_nodes(world, alternatives)
    world.settle()
    groups = equivalent_pods(pod for pod in world.pending_pods() if not stays_with_node(pod))
    suited = world.wait(_suited(world, [group[0] for group in groups], candidates))
    resources = sorted({"pods", *(name for group in groups for name in group[0].requests)})
    asked = np.array(
        [[{**group[0].requests, "pods": 1}.get(name, 0) for name in resources] for group in groups],
        float,
    ).reshape(len(groups), len(resources))
    counts = np.array([len(group) for group in groups], float)
    most = np.array([1 if _is_one_a_node(group[0]) else np.inf for group in groups])
    estimates = []
    for column, (pool, samples) in enumerate(candidates.items()):
        left = _room(world, pool, samples[0])
        room = np.array([max(left[name], 0) for name in resources], float)
        with np.errstate(divide="ignore", invalid="ignore"):
            per_node = np.fmin(np.fmin.reduce(np.floor(room / asked), axis=1), most)
            fit = suited[:, column] & (per_node >= 1)
            needs = np.append(counts[fit] @ asked[fit] / room, counts[fit] / per_node[fit])
        count = int(np.ceil(np.fmax.reduce(needs, initial=0)))
        prices = [nodes.price_of(node) for node in samples]
        each = None if total(prices) is None else min(price or 0 for price in prices)
        rank = _Rank.of(int(counts[~fit].sum()), count, each and round(each * count, 6), each)
        zones = (zone_of(node.labels) for node in samples)
        likeness = pool.rpartition("/")[0], suited[:, column].tobytes(), *zones
        estimates.append(_Estimate(rank, pool, tuple(room), likeness))
    world.wait.close()
    return sorted(estimates, key=lambda each: each[:2])


async def _suited(
    world: World, pods: list[Pod], candidates: dict[str, list[NodeObject]]
) -> np.ndarray[tuple[int, int], np.dtype[np.bool_]]:
    """For each pod and candidate, whether the filters let the pod onto an empty node."""
    suited = np.zeros((len(pods), len(candidates)), np.bool_)
    column_of: dict[str, int] = {}
    with world.scheduler.trial() as trial:
        for column, (pool, samples) in enumerate(candidates.items()):
            for sample in samples:
                column_of[name := f"sample-{len(column_of)}"] = column
                pools = world.controller(NodeController).pools
                node, objects = pools.node_named(name, pool, zone_of(sample.labels))
                for kind, each in ((NODE, node), *objects):
                    trial.put(kind, each)
        for row, pod in enumerate(pods):
            with suppress(SchedulingError):
                feasible = (await trial.schedule(pod)).feasible
                suited[row, [column_of[n.name] for n in feasible if n.name in column_of]] = True
    return suited


def _room(world: World, pool: str, sample: NodeObject) -> Counter[str]:
    """What a new node has left once its daemons are on it."""
    pools, room = world.controller(NodeController).pools, Counter(sample.allocatable)
    _, objects = pools.node_named(sample.name, pool, zone_of(sample.labels))
    daemons = world.controller(WorkloadManager).missing_daemons(sample).values()
    for pod in (*daemons, *(each for kind, each in objects if kind is POD)):
        room.subtract({**pod.requests, "pods": 1})
    return room


def _is_one_a_node(pod: Pod) -> bool:
    return bool(pod.demand.host_ports) or any(
        term.topology_key == HOSTNAME and term.required and not term.attracts
        for term in pod.rules.terms
        if term.selector.matches(pod)
    )
