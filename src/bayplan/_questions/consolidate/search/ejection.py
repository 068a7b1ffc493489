"""Empty one node after another. A pod that finds no room pushes lighter ones out, and grows
heavier each time that it has to, so the hard pods settle and the easy ones move on.

It is the guided ejection search of Nagata and Bräysy, and the one method here that scales.
"""

import numpy as np

from bayplan._cluster.columns import Floats, Rows

from .problem import NOWHERE, Deadline, Layout

_NODES_SAMPLED, _PARTNERS, _SWAPS_TRIED = 192, 64, 8
_AT_HOME = 0.5
"""What it weighs to disturb a pod that has not moved yet, where the average pod weighs 1."""


class Ejection:
    def __init__(self, layout: Layout, random: np.random.Generator, power: int = 1) -> None:
        """With a `power` of -1, one large pod is pushed out sooner than several small ones."""
        self.layout, self._problem, self._random = layout, layout.problem, random
        problem, self._none = layout.problem, len(layout.where)
        self._on: list[list[int]] = [[] for _ in problem.room]
        for pod, node in enumerate(layout.where.tolist()):
            if node != NOWHERE:
                self._on[node].append(pod)
        # `_slots` has the pods of each node in a row, padded with a last pod that is nothing.
        self._slots = np.full((len(self._on), max(map(len, self._on)) + 1), self._none)
        for node, pods in enumerate(self._on):
            self._slots[node, : len(pods)] = pods
        self._size = np.vstack((problem.size, np.zeros_like(problem.room[:1]))).T.copy()
        self._home = np.append(problem.home, NOWHERE)
        self._scale = 1 / np.maximum(problem.room.max(0), 1)
        weight = problem.bulk**power
        self._at_home = _AT_HOME if problem.may_go.any() else 10 * weight.max(initial=0)
        # A pod that needs a node has no move to lose, but must not be the first to give way.
        self._first_weight = np.append(weight + 9 * self._at_home * (problem.home < 0), 0)
        self._weight = self._first_weight.copy()
        self._undo: list[tuple[int, int]] = []

    def candidates(self) -> list[int]:
        """The nodes that may go, those first that save the most for what has to move."""
        layout, problem = self.layout, self._problem
        load = problem.bulk
        if problem.max_moves < np.inf:
            load = (layout.where == problem.home) + load / 100
        loads = np.bincount(layout.where + 1, load, len(problem.room) + 1)[1:]
        order = np.argsort((loads + 1e-9) / (problem.cost + 1e-9), kind="stable")
        return list(order[(layout.in_use & problem.may_go)[order]].tolist())

    def sweep(self, patience: int, failures: float, deadline: Deadline) -> int:
        """How many nodes it has emptied, before that many `failures`."""
        emptied = 0
        for node in self.candidates():
            if not (deadline.left and failures):
                break
            if self.empty(node, patience, deadline):
                emptied += 1
            else:
                failures -= 1
        return emptied

    def empty(self, node: int, patience: int, deadline: Deadline) -> bool:
        layout = self.layout
        layout.in_use[node] = False
        if self._problem.within_limits(layout.in_use) and self.place(
            list(self._on[node]), patience, deadline
        ):
            return True
        layout.in_use[node] = True
        return False

    def place(self, waiting: list[int], patience: int, deadline: Deadline) -> bool:
        """All of the pods or none, with at most `patience` ejections."""
        layout, self._undo = self.layout, []
        self._weight[:] = self._first_weight
        for pod in waiting:
            self._put(pod, NOWHERE)
        while waiting:
            pod = max(waiting, key=self._weight.item)
            if (node := self._best_fit(pod)) == NOWHERE:
                if not (patience and deadline.left) or not (found := self._lightest_victims(pod)):
                    break
                (node, victims), patience = found, patience - 1
                self._weight[pod] += self._first_weight[pod]
                for victim in victims:
                    self._put(victim, NOWHERE)
                waiting += victims
            waiting.remove(pod)
            self._put(pod, node)
        most = self._problem.max_moves
        if not waiting and (most == np.inf or layout.moves <= most):
            return True
        self._take_back()
        return False

    def gather_room(self, deadline: Deadline) -> None:
        """Give each node one swap that brings free room together: on few nodes, and in a mix of
        resources that pods can use."""
        layout, asked = self.layout, self._size.any(1)
        typical = self._size[asked].mean(1, keepdims=True)
        size = (self._size[asked] / typical).astype(np.float32)
        # A resource that a node does not have at all is not what limits it.
        irrelevant = np.where(self._problem.room.T[asked] > 0, 0, np.inf)
        for node in self._random.permutation(nodes := layout.in_use.nonzero()[0]).tolist():
            if not deadline.left:
                return
            others = np.append(self._random.choice(nodes, min(_PARTNERS, 2 * len(nodes))), node)
            free = layout.free[:, others][asked].clip(0) / typical + irrelevant[:, others]
            free, slots = free.astype(np.float32), self._slots[others[:-1]]
            # Either side may give nothing, which the first empty slot stands for.
            mine = self._slots[node, : len(self._on[node]) + 1]
            at, slot = ((slots == self._none).cumsum(1) <= 1).nonzero()
            theirs, before = slots[at, slot], _worth(free)
            change = size.take(mine, 1)[:, :, None] - size.take(theirs, 1)[:, None]
            gain = _worth(free[:, -1:, None] + change) + _worth(free.take(at, 1)[:, None] - change)
            gain -= before[-1] + before[at] + _AT_HOME * (self._home[theirs] == others[at])
            gain -= _AT_HOME * (self._home[mine] == node)[:, None]
            for _ in range(_SWAPS_TRIED):
                i, j = divmod(int(gain.argmax()), len(theirs))
                if not gain[i, j] > 0.01 or self._swap(mine[i], node, theirs[j], others[at[j]]):
                    break
                gain[:, j] = 0

    def _swap(self, pod: int, node: int, other: int, other_node: int) -> bool:
        moves = [each for each in ((pod, other_node), (other, node)) if each[0] != self._none]
        self._undo = []
        if node == other_node or not all(self.layout.allowed(pod)[node] for pod, node in moves):
            return False
        for pod, _ in moves:
            self._put(pod, NOWHERE)
        for pod, node in moves:
            if not self.layout.has_room(pod, node):
                self._take_back()
                return False
            self._put(pod, node)
        return True

    def _take_back(self) -> None:
        """Undo the last `place`."""
        for pod, node in dict(reversed(self._undo)).items():
            self._put(pod, node)

    def _best_fit(self, pod: int) -> int:
        layout = self.layout
        if not len(nodes := (layout.with_room(pod) & layout.in_use).nonzero()[0]):
            return NOWHERE
        if (home := self._home[pod]) in nodes:
            return int(home)
        left = (layout.free.take(nodes, 1).T - self._size[:, pod]) * self._scale
        # A node that has to stay anyway is filled first.
        waste = (left * left) @ (self._size[:, pod] > 0) + self._problem.may_go[nodes]
        return int(nodes[waste.argmin()])

    def _lightest_victims(self, pod: int) -> tuple[int, list[int]] | None:
        """As in preemption, all pods are taken off each node, and then spared, heaviest first."""
        layout, problem, size = self.layout, self._problem, self._size[:, pod, None]
        nodes: Rows = (layout.allowed(pod) & layout.in_use).nonzero()[0]
        if len(nodes) > _NODES_SAMPLED and self._home[pod] != NOWHERE:
            nodes = nodes[self._random.integers(len(nodes), size=_NODES_SAMPLED)]
        left = problem.room[nodes].T - size
        usable = (left >= 0).all(0)
        if not len(nodes := nodes[usable]):
            return None
        left, pods = left[:, usable], self._slots[nodes]
        weights = self._weight[pods] * self._random.uniform(1, 1.1, pods.shape)
        weights += self._at_home * (self._home[pods] == nodes[:, None])
        order = np.argsort(-weights).T, np.arange(len(nodes))
        pods, weights = pods.T[order], weights.T[order]
        sizes, spared = self._size.take(pods, 1), np.ones(pods.shape, np.bool_)
        if group := problem.group[pod]:
            friendly = np.ones(self._none + 1, np.bool_)
            friendly[problem.repelled[group]] = False
            spared = friendly[pods]
        for rank in range(np.count_nonzero(weights.any(1))):
            spared[rank] &= (sizes[:, rank] <= left).all(0)
            left -= sizes[:, rank] * spared[rank]
        # To push out a like pod would change nothing.
        is_like = problem.shape.take(pods, mode="clip") == problem.shape[pod]
        best = ((weights + weights.sum() * is_like) * ~spared).sum(0).argmin()
        return int(nodes[best]), pods[~spared[:, best], best].tolist()

    def _put(self, pod: int, node: int) -> None:
        pod, node = int(pod), int(node)
        self._undo.append((pod, old := self.layout.where.item(pod)))
        self.layout.put(pod, node)
        if old != NOWHERE:
            pods = self._on[old]
            place = pods.index(pod)
            self._slots[old, place] = pods[place] = pods[-1]
            pods.pop()
            self._slots[old, len(pods)] = self._none
        if node != NOWHERE:
            if (place := len(self._on[node])) == self._slots.shape[1] - 1:
                self._slots = np.pad(self._slots, ((0, 0), (0, 2)), constant_values=self._none)
            self._slots[node, place] = pod
            self._on[node].append(pod)


def _worth(free: Floats) -> Floats:
    """Of room, in units of the average pod. It counts for more in one piece."""
    usable = np.minimum(free.min(0), 1e4)
    worth: Floats = np.where(usable < -1e-4, -np.inf, usable * (usable + 1))
    return worth
