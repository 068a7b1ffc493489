"""A cost that no plan can get below. It pours pods into the nodes as if they were liquid."""

from collections.abc import Iterable, Iterator

import numpy as np

from bayplan._cluster.columns import Floats, Mask, Rows

from .problem import Layout, Problem
from .solver import IntegerProgram

_MOST_SETS, _SIZES, _SECONDS = 24, 6, 2


class Needs:
    """What the nodes in use must have between them, whatever the plan."""

    def __init__(
        self, problem: Problem, confined: Iterable[tuple[Rows, Mask]], apart: Iterable[Rows]
    ) -> None:
        """Each set of `confined` pods can only ever move to those nodes, and no pod can ever join
        one of its own set of `apart`."""
        self._problem, home = problem, problem.home
        self._room = problem.room - Layout(problem, home, problem.may_go).free.T.clip(None, 0)
        rows = list(problem.limits)
        rows += self._room_for(np.arange(len(home)), np.ones(len(self._room), np.bool_))
        largest = sorted(confined, key=lambda each: -len(each[0]))[:_MOST_SETS]
        for _, nodes in largest:
            pods = np.concatenate([pods for pods, theirs in largest if not (theirs & ~nodes).any()])
            rows += self._room_for(pods[nodes[home[pods]]], nodes)
        for pods in sorted(apart, key=len, reverse=True)[:_MOST_SETS]:
            rows.append((-np.bincount(home[pods], minlength=len(self._room)).clip(1), -len(pods)))
        if problem.max_moves < np.inf:
            counts = np.bincount(home, minlength=len(self._room))
            rows.append((-counts.astype(float), problem.max_moves - len(home)))
        self._weights = np.array([weights for weights, _ in rows]).reshape(-1, len(self._room))
        self._most = np.array([most for _, most in rows])

    def are_met(self, in_use: Mask) -> bool:
        return bool((self._weights @ in_use <= self._most + 1e-6).all())

    def least(self, cost: Floats) -> float:
        problem, program = self._problem, IntegerProgram()
        traits = np.vstack((cost, problem.may_go, self._weights))
        (costs, may_go, *weights), counts = np.unique(traits, return_counts=True, axis=1)
        used = program.variables(costs, counts * (1 - may_go), counts, counts)
        for row, most in zip(weights, self._most, strict=True):
            program.at_most(most, (used, row))
        bound = program.minimize(_SECONDS, gap=1e-4).bound
        return max(bound, float(cost @ ~problem.may_go))

    def _room_for(self, pods: Rows, nodes: Mask) -> Iterator[tuple[Floats, float]]:
        for sizes, room in zip(self._problem.size[pods].T, self._room.T * nodes, strict=True):
            if len(sizes := np.sort(sizes[sizes > 0])):
                scale = max(room.max(), 1)
                yield -room / scale, -sizes.sum(dtype=float) / scale
                # A node holds only a whole number of the pods that have at least some size.
                for size in set(sizes[np.geomspace(1, len(sizes), _SIZES).astype(int) * -1]):
                    if 8 * size > scale:
                        yield -1.0 * (room // size), -float(np.count_nonzero(sizes >= size))
