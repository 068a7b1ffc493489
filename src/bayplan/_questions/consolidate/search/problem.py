"""Consolidation as columns of numbers: pods with sizes, nodes with room and a cost."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from time import monotonic
from typing import Literal

import numpy as np

from bayplan._cluster.columns import Floats, Ints, Mask, Rows

NOWHERE = -1


class Deadline:
    """When a search must stop. Its clock starts when it is first asked."""

    def __init__(self, seconds: float, whole: Deadline | None = None) -> None:
        self._seconds, self._whole = seconds, whole or self
        self._is_interrupted = self._ran_out = False

    @cached_property
    def _end(self) -> float:
        return monotonic() + self._seconds

    @property
    def interrupted(self) -> bool:
        return self._whole._is_interrupted

    @property
    def left(self) -> float:
        left = 0 if self.interrupted else max(self._end - monotonic(), 0)
        self._whole._ran_out |= not left
        return left

    def share(self, fraction: float) -> Deadline:
        return Deadline(self.left * fraction, self._whole)

    def with_grace(self) -> Deadline:
        """For work that ought to be done even if the search has used up the time."""
        return Deadline(max(self.left, self._seconds / 4), self._whole)

    def ending(self) -> Literal["Finished", "TimeLimit", "Interrupted"]:
        """How the work ended, going by whether any share of the time ran out."""
        return "Interrupted" if self.interrupted else "TimeLimit" if self._ran_out else "Finished"

    def interrupt(self) -> None:
        """It may be called from a signal handler."""
        self._is_interrupted = True


@dataclass(frozen=True)
class Problem:
    """Only pods that may move are listed. The others have been taken out of `room`."""

    size: Ints
    """A row for each pod, and a column for each resource."""
    room: Ints
    """Likewise for each node."""
    home: Rows
    """Each pod's node, or NOWHERE for one that needs a node."""
    masks: Mask
    mask_of: Rows
    """For each pod, the row of `masks` with the nodes that it may move to."""
    group: Rows
    repels: list[frozenset[int]]
    """For each pod's `group`, the groups that it may not join on a node. Group 0 repels none."""
    cost: Floats
    may_go: Mask
    is_new: Mask
    """The nodes that could be bought."""
    limits: list[tuple[Floats, float]]
    """Each is a weight for every node, and the most that those in use may weigh together."""
    max_moves: float = np.inf
    move_cost: float = 0.0
    """What a move must save to be worth making. At 0, moves only decide between equal plans."""

    @cached_property
    def bulk(self) -> Floats:
        """A pod's size as one number, in which scarce resources weigh more."""
        total = np.maximum(self.room[~self.is_new].clip(0).sum(0, dtype=float), 1)
        bulk: Floats = self.size @ ((self.size.sum(0, dtype=float) / total) ** 2 / total)
        return bulk / max(bulk.mean(), 1e-300) + 1e-6 if len(bulk) else bulk

    @cached_property
    def repelled(self) -> list[Rows]:
        """For each group, the pods that it repels."""
        members = defaultdict(list)
        for pod, group in enumerate(self.group.tolist()):
            members[group].append(pod)
        return [np.array([p for g in each for p in members[g]], np.intp) for each in self.repels]

    @cached_property
    def shape(self) -> Rows:
        """Equal for pods that could take each other's place."""
        traits = np.column_stack((self.size, self.mask_of, self.group, self.home == NOWHERE))
        return np.unique(traits, axis=0, return_inverse=True)[1].reshape(-1)

    def within_limits(self, in_use: Mask) -> bool:
        return all(weights @ in_use <= most for weights, most in self.limits)


class Layout:
    """Where each pod is, and which nodes are in use."""

    def __init__(self, problem: Problem, where: Rows, in_use: Mask) -> None:
        self.problem, self.where, self.in_use = problem, where.copy(), in_use.copy()
        # A row for each resource, since comparing whole rows is what the searches do most.
        self.free: Ints = problem.room.T.copy()
        placed = where != NOWHERE
        np.subtract.at(self.free.T, where[placed], problem.size[placed])

    def copy(self) -> Layout:
        return Layout(self.problem, self.where, self.in_use)

    @property
    def moves(self) -> int:
        home = self.problem.home
        return int(np.count_nonzero((self.where != home) & (home != NOWHERE)))

    @property
    def rank(self) -> tuple[int, float, int]:
        """The lower the better."""
        cost = self.problem.cost @ self.in_use + self.problem.move_cost * (moves := self.moves)
        return int(np.count_nonzero(self.where == NOWHERE)), round(float(cost), 9), moves

    def put(self, pod: int, node: int) -> None:
        size = self.problem.size[pod]
        if (old := self.where[pod]) != NOWHERE:
            self.free[:, old] += size
        if node != NOWHERE:
            self.free[:, node] -= size
        self.where[pod] = node

    def allowed(self, pod: int) -> Mask:
        """The nodes that the pod may have, whatever else is on them."""
        problem = self.problem
        allowed: Mask = problem.masks[problem.mask_of[pod]].copy()
        if (home := problem.home[pod]) != NOWHERE:
            allowed[home] = True
        return allowed

    def with_room(self, pod: int) -> Mask:
        """The nodes, in use or not, that could take the pod now."""
        problem, fits = self.problem, self.allowed(pod)
        for free, size in zip(self.free, problem.size[pod].tolist(), strict=True):
            if size:
                fits &= free >= size
        if group := problem.group[pod]:
            taken = self.where[problem.repelled[group]]
            fits[taken[taken != NOWHERE]] = False
        return fits

    def has_room(self, pod: int, node: int) -> bool:
        """`with_room` for one node, which the pod is known to be allowed."""
        problem = self.problem
        for free, size in zip(self.free[:, node].tolist(), problem.size[pod].tolist(), strict=True):
            if size > max(free, 0):
                return False
        return not ((group := problem.group[pod]) and node in self.where[problem.repelled[group]])

    def spare_moves(self) -> None:
        """Keep pods at home where a like one has taken their place, or there is room."""
        home, where, shape = self.problem.home, self.where, self.problem.shape.tolist()
        moved = ((where != home) & (home != NOWHERE)).nonzero()[0].tolist()
        arrivals = defaultdict[tuple[int, int], set[int]](set)
        for pod in moved:
            arrivals[shape[pod], where.item(pod)].add(pod)
        for pod in moved:
            if (here := where.item(pod)) != home[pod] and (
                others := arrivals[shape[pod], home.item(pod)]
            ):
                arrivals[shape[pod], here].discard(pod)
                where[other := others.pop()], where[pod] = here, home[pod]
                if here != home[other]:
                    arrivals[shape[pod], here].add(other)
        while moved:
            waiting, moved = moved, []
            for pod in waiting:
                if where[pod] == home[pod] or not self.in_use[home[pod]]:
                    continue
                if self.has_room(pod, home[pod]):
                    self.put(pod, home[pod])
                else:
                    moved.append(pod)
            if len(moved) == len(waiting):
                break
