"""Some nodes with the pods that are on them, counted by shape, for a solver to lay out anew."""

import numpy as np

from bayplan._cluster.columns import Ints, Mask, Rows

from .problem import NOWHERE, Layout


class Subproblem:
    """Counts have a row for each of the nodes, and a column for each shape."""

    def __init__(self, layout: Layout, nodes: Rows) -> None:
        self.layout, self.nodes, problem = layout, nodes, layout.problem
        self._pods = pods = (np.isin(layout.where, nodes) | (layout.where == NOWHERE)).nonzero()[0]
        _, first, self._shape = np.unique(problem.shape[pods], True, True)
        models, groups = pods[first], problem.group[pods[first]].tolist()
        self.size, self.demand = problem.size[models], np.bincount(self._shape)
        self.is_move: Mask = problem.home[models] != NOWHERE
        self.repels = np.array([[b in problem.repels[a] for b in groups] for a in groups], np.bool_)
        # A node that is overbooked may stay so.
        self.room: Ints = problem.room[nodes] - layout.free.T[nodes].clip(None, 0)
        self.allowed: Mask = problem.masks[np.ix_(problem.mask_of[models], nodes)].T
        self.at_home, self.now = self._counted(problem.home), self._counted(layout.where)
        self.may_go, self.unit = problem.may_go[nodes], problem.cost[nodes].mean()
        self.cost = problem.cost[nodes] / self.unit
        smallest_saving = 0.005 if np.ptp(self.cost) else 0.5
        self.move_cost = problem.move_cost / self.unit or smallest_saving / (len(pods) + 1)
        elsewhere = layout.in_use.copy()
        elsewhere[nodes] = False
        self.limits = [(w[nodes], most - w[elsewhere].sum()) for w, most in problem.limits]
        moved = (layout.where != problem.home) & (problem.home != NOWHERE)
        self.max_moves = problem.max_moves - np.delete(moved, pods).sum()

    def laid_out(self, counts: Ints, in_use: Mask) -> Layout:
        """Pods stay at home as far as the counts allow. A surplus is ignored."""
        layout, counts = self.layout, counts.copy()
        where, used = layout.where.copy(), layout.in_use.copy()
        used[self.nodes], row_of = in_use, {n: row for row, n in enumerate(self.nodes.tolist())}
        homeless = []
        for pod, shape in zip(self._pods.tolist(), self._shape.tolist(), strict=True):
            row = row_of.get(home := layout.problem.home.item(pod))
            if row is not None and counts[row, shape]:
                where[pod], counts[row, shape] = home, counts[row, shape] - 1
            else:
                homeless.append((pod, shape))
        for pod, shape in homeless:
            row = int(counts[:, shape].argmax())
            where[pod], counts[row, shape] = self.nodes[row], counts[row, shape] - 1
        return Layout(layout.problem, where, used)

    def _counted(self, node_of: Rows) -> Ints:
        rows, pods = (self.nodes[:, None] == node_of[self._pods]).nonzero()
        counts = np.zeros((len(self.nodes), len(self.demand)), np.int64)
        np.add.at(counts, (rows, self._shape[pods]), 1)
        return counts
