"""Repack like nodes from scratch, by column generation. A pattern is a set of pods that fills one
node. A linear program covers the pods with patterns, its dual values show which patterns it lacks,
and those that it uses most are fixed, a few at a time.

It finds the tight packings that local search misses where a node holds only a few pods.
"""

from collections import Counter
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from bayplan._cluster.columns import Floats, Ints, Mask, Rows

from .problem import Deadline, Layout
from .solver import new_solver

Pattern = tuple[int, ...]
Bits = NDArray[np.uint64]

_MOST_PODS, _MOST_PODS_ON_A_NODE = 520, 6
_LEVELS = 2048
"""Sizes are rounded up to this many parts of a node, unless they have a larger common unit."""
_PREFIXES, _PATTERNS_PER_POD = 20_000, 6
_PATIENCE, _ROUNDS_BETWEEN, _FIXED_AT_ONCE = 5, 3, 0.06


def repacked(layout: Layout, random: np.random.Generator, deadline: Deadline) -> Layout | None:
    """None if no nodes are suited, or if they cannot do with fewer."""
    problem = layout.problem
    if not len(alike := _like_nodes(layout)):
        return None
    counts = np.bincount(layout.where, minlength=len(problem.room))
    nodes = random.permutation(alike[counts[alike] > 0])
    nodes = nodes[counts[nodes].cumsum() <= _MOST_PODS]
    pods = np.isin(layout.where, nodes).nonzero()[0]
    if len(nodes) < 3 or len(pods) > _MOST_PODS_ON_A_NODE * len(nodes):
        return None
    friendly = ~np.eye(len(pods), dtype=np.bool_)
    for index, group in enumerate(problem.group[pods].tolist()):
        friendly[index] &= ~np.isin(pods, problem.repelled[group]) if group else True
    pricing = _Pricing(problem.size[pods], problem.room[nodes[0]], friendly, random)
    now = [tuple((layout.where[pods] == node).nonzero()[0].tolist()) for node in nodes]
    if len(patterns := _cover(pricing, now, deadline)) >= len(nodes):
        return None
    where, in_use = layout.where.copy(), layout.in_use.copy()
    in_use[nodes] = False
    unused = dict.fromkeys(alike[~in_use[alike]].tolist())
    homes = [Counter(problem.home[pods[list(each)]].tolist()) for each in patterns]
    # Each pattern gets the node on which most of its pods can stay.
    choices = sorted(
        (-n, index, node) for index, each in enumerate(homes) for node, n in each.items()
    )
    left = dict(enumerate(patterns))
    for _, index, node in [*choices, *((0, index, None) for index in left)]:
        if index in left and (node is None or node in unused):
            del unused[node := next(iter(unused)) if node is None else node]
            where[pods[list(left.pop(index))]], in_use[node] = node, True
    return Layout(problem, where, in_use) if problem.within_limits(in_use) else None


def _like_nodes(layout: Layout) -> Rows:
    """The largest set of nodes that may go, differ in nothing, and take each other's pods."""
    problem = layout.problem
    usable = problem.may_go & ~problem.is_new
    usable[layout.where[~problem.masks[problem.mask_of, layout.where]]] = False
    if not len(nodes := usable.nonzero()[0]):
        return nodes
    traits = np.column_stack((problem.room, np.packbits(problem.masks, 0).T))[nodes]
    kind = np.unique(traits, axis=0, return_inverse=True)[1].reshape(-1)
    alike: Rows = nodes[kind == np.bincount(kind, layout.in_use[nodes]).argmax()]
    return alike


class _Pricing:
    """Finds patterns of high value. Sets of pods are rows of bits, the most valuable pod first."""

    def __init__(self, size: Ints, room: Ints, friendly: Mask, random: np.random.Generator) -> None:
        size, room = size[:, size.any(0)], room[size.any(0)].clip(0)
        unit = np.gcd.reduce(size, 0).clip(1)
        unit = np.where(room // unit > _LEVELS, -(-room // _LEVELS), unit)
        self._room = room // unit
        self._size = np.vstack((np.minimum(-(-size // unit), self._room), 0 * room))
        self._friendly, self._random = friendly, random
        self.volume: Floats = (shares := self._size[:-1] / self._room.clip(1)) @ shares.sum(0)
        self.volume /= shares.sum()

    def better(self, value: Floats, pods: Rows, near: list[Pattern]) -> list[Pattern]:
        """For each of the pods, the best pattern found with it, if it is worth over one node.
        Each is part of a pattern of `near` or one pod, any other pod, and then the best ones."""
        pods = pods[np.argsort(-value[pods], kind="stable")]
        count, rank = len(pods), dict(zip(pods.tolist(), range(len(pods)), strict=True))
        size, value = self._size[np.append(pods, -1)], np.append(value[pods], 0)
        friends = _bits(np.vstack((self._friendly[np.ix_(pods, pods)], np.ones(count, np.bool_))))
        within = [
            _bits(sizes[:-1] <= np.arange(room + 1)[:, None])
            for sizes, room in zip(size.T, self._room, strict=True)
        ]

        def fitting(left: Ints, bits: Bits) -> Bits:
            for table, amounts in zip(within, left.T, strict=True):
                bits &= table.take(amounts, 0, mode="clip")
            return bits

        parts: set[Pattern] = {(pod,) for pod in range(count)}
        for pattern in near:
            ranks = [rank[pod] for pod in pattern if pod in rank]
            for kept in range(max(len(ranks) - 2, 2), len(ranks) + 1):
                parts.update(combinations(ranks, kept))
        width = max(map(len, parts))
        chosen = np.array([each + (count,) * (width - len(each)) for each in parts])
        left = self._room - size[chosen].sum(1)
        bits = fitting(left, np.bitwise_and.reduce(friends[chosen], 1))
        rows, added = np.unpackbits(bits.view(np.uint8), 1, bitorder="little").nonzero()
        if len(rows) > _PREFIXES:
            sample = self._random.integers(len(rows), size=_PREFIXES)
            rows, added = rows[sample], added[sample]
        columns = list(chosen[rows].T)
        left, bits, growing = left[rows], bits[rows], np.arange(len(rows))
        while len(growing):
            columns.append(np.full(len(rows), count))
            columns[-1][growing] = added
            left = left - size[added]
            bits = fitting(left, bits & friends[added])
            word = (bits != 0).argmax(1)
            first = bits[np.arange(len(bits)), word]
            more = first.nonzero()[0]
            first, left, bits, growing = first[more], left[more], bits[more], growing[more]
            added = 64 * word[more] + np.bitwise_count(~first & (first - np.uint64(1)))
        found = np.column_stack(columns)
        worth = value[found].sum(1)
        found = found[(order := np.argsort(-worth))[worth[order] > 1 + 1e-4]]
        best = np.unique(np.unique(found, return_index=True)[1] // found.shape[1])
        return [tuple(sorted(pods[row[row < count]].tolist())) for row in found[best]]


def _bits(rows: Mask) -> Bits:
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 64)))
    return np.packbits(padded, 1, bitorder="little").view("<u8")


def _cover(pricing: _Pricing, now: list[Pattern], deadline: Deadline) -> list[Pattern]:
    """Patterns that hold each pod once."""
    count = len(pricing.volume)
    pods, pool, fixed = np.arange(count), dict.fromkeys(now), list[Pattern]()
    pool |= dict.fromkeys(pricing.better(pricing.volume * 1.2, pods, now))
    stage, rounds, seconds = Deadline(deadline.left / 2), 1000, deadline.left
    while len(pods) and deadline.left:
        totals = [np.inf] * rounds
        for turn in range(rounds):
            patterns = list(pool)
            use, value = _relaxed(patterns, count, pods)
            near = [patterns[i] for i in np.argsort(-use)[: len(pods)].tolist()]
            totals[turn] = use.sum()
            has_stalled = turn >= _PATIENCE and totals[turn - _PATIENCE] - totals[turn] < 0.02
            if turn == rounds - 1 or has_stalled or not (stage.left and deadline.left):
                break
            loss = np.array([1 - value[list(each)].sum() for each in patterns])
            pool = {
                patterns[i]: None
                for i in np.argsort(loss)[: _PATTERNS_PER_POD * len(pods)].tolist()
            }
            pool |= dict.fromkeys(pricing.better(value, pods, near))
        # The less time is left, the more is fixed at once.
        goal = min(len(pods) * (1 - _FIXED_AT_ONCE), count * (deadline.left / seconds * 2.2) ** 0.5)
        left = set(pods.tolist())
        for index in np.argsort(-use).tolist():
            if len(left) <= goal and use[index] < 0.95:
                break
            if left.issuperset(patterns[index]):
                fixed.append(patterns[index])
                left.difference_update(patterns[index])
        pods, stage, rounds = np.array(sorted(left), np.intp), deadline, _ROUNDS_BETWEEN
        pool = {rest: None for each in pool if (rest := tuple(p for p in each if p in left))}
    return now if len(pods) else fixed


def _relaxed(patterns: list[Pattern], count: int, pods: Rows) -> tuple[Floats, Floats]:
    """How much of each pattern covers the pods with the fewest nodes, and what each pod is worth.
    An interior point has balanced values, with which far fewer rounds are needed."""
    highs = new_solver(
        solver="ipx", run_crossover="off", presolve="off", ipm_optimality_tolerance=1e-4
    )
    row_of, size = np.zeros(count, np.int32), len(patterns)
    row_of[pods] = np.arange(len(pods))
    rows, none = row_of[[pod for each in patterns for pod in each]], np.zeros(0, np.int32)
    starts = np.cumsum([0, *map(len, patterns[:-1])], dtype=np.int32)
    highs.addRows(
        len(pods), np.ones(len(pods)), np.full(len(pods), np.inf), 0, none, none, np.zeros(0)
    )
    highs.addCols(
        size,
        np.ones(size),
        np.zeros(size),
        np.full(size, np.inf),
        len(rows),
        starts,
        rows,
        np.ones(len(rows)),
    )
    highs.run()
    solution, value = highs.getSolution(), np.zeros(count)
    value[pods] = solution.row_dual
    return np.array(solution.col_value), value
