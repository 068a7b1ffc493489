"""Choose among nodes of different sizes and prices, by column generation. A load is what one node
could hold. A linear program puts a value on each shape of pod, by which better loads are found, and
an integer program then picks among all that were found."""

import numpy as np

from bayplan._cluster.columns import Floats, Ints, Rows

from .problem import Deadline, Layout
from .solver import IntegerProgram
from .subproblem import Subproblem

_ROUNDS, _FILLINGS, _KEPT = 20, 3000, 3


def shopped(part: Subproblem, random: np.random.Generator, deadline: Deadline) -> Layout | None:
    limits = [weights for weights, _ in part.limits]
    traits = np.column_stack(
        (part.cost, part.may_go, part.room, part.allowed, part.at_home, *limits)
    )
    _, models, kind_of, copies = np.unique(traits, True, True, True, axis=0)
    kind_of, in_use = kind_of.ravel(), part.layout.in_use[part.nodes]
    # Each row is a kind of node and then its load.
    start = np.column_stack((kind_of, part.now))[in_use]
    loads = np.vstack((start, np.column_stack((np.arange(len(models)), 0 * part.now[models]))))

    penalty = 10 * (part.cost * part.may_go).max() + part.move_cost * (part.demand.sum() + 1)

    def program_for(loads: Ints) -> IntegerProgram:
        program, nodes = IntegerProgram(), models[loads[:, 0]]
        moves = (loads[:, 1:] - part.at_home[nodes]).clip(0) @ part.is_move
        costs = part.cost[nodes] * part.may_go[nodes] + part.move_cost * moves
        chosen = program.variables(costs, 0, np.inf, np.arange(len(loads)) < len(start))
        # Pods may be left without a node, at a cost that no layout comes near.
        left_out = program.variables(penalty, 0, np.inf, part.demand - part.now.sum(0))
        for counts, demand, left in zip(loads.T[1:], part.demand, left_out, strict=True):
            program.at_most(-demand, (chosen, -counts), (left, -1))
        program.at_most(part.max_moves, (chosen, moves))
        for kind, count in enumerate(copies):
            program.at_most(count, (chosen[loads[:, 0] == kind], 1))
        for weights, most in part.limits:
            fixed = weights[~part.may_go].sum()
            program.at_most(most - fixed, (chosen, (weights * part.may_go)[nodes]))
        return program

    pricing = Deadline(deadline.left / 2)
    for _ in range(_ROUNDS):
        if not pricing.left:
            break
        *value, per_move = program_for(loads).duals()[: len(part.demand) + 1]
        found = _good_loads(part, models, np.array(value), part.move_cost + per_move, random)
        loads = np.vstack((start, np.unique(np.vstack((loads[len(start) :], found)), axis=0)))
    chosen = program_for(loads).minimize(deadline.left, gap=part.move_cost).values
    if chosen is None or chosen[len(loads) :].any():
        return None
    counts, in_use, free = 0 * part.now, ~part.may_go, np.ones(len(kind_of), np.bool_)
    for load in loads.repeat(chosen[: len(loads)], 0):
        node = (free & (kind_of == load[0])).argmax()
        counts[node], in_use[node], free[node] = load[1:], True, False
    return part.laid_out(counts, in_use)


def _good_loads(
    part: Subproblem, models: Rows, value: Floats, per_move: float, random: np.random.Generator
) -> Ints:
    """Each kind of node is filled many times over, greedily but with some noise."""
    nodes = models.repeat(tries := min(_FILLINGS // len(models) + _KEPT, 32))
    left, at_home, rows = part.room[nodes], part.at_home[nodes], np.arange(len(nodes))
    weights = random.exponential(size=left.shape) / left.clip(1)
    appeal = random.lognormal(0, 0.3, at_home.shape) / (weights @ part.size.T)
    loads, worth, friendly = 0 * at_home, np.zeros(len(nodes)), np.ones(at_home.shape, np.bool_)
    while len(rows):
        stays = loads[rows] < at_home[rows]
        gain = value + 1e-9 - per_move * (part.is_move & ~stays)
        fits = friendly[rows] & (stays | part.allowed[nodes[rows]]) & (loads[rows] < part.demand)
        for sizes, room in zip(part.size.T, left[rows].T, strict=True):
            fits &= sizes <= room[:, None]
        shapes = (gain * appeal[rows] * fits).argmax(1)
        gain = (gain * fits)[np.arange(len(rows)), shapes]
        rows, shapes = rows[gain > 0], shapes[gain > 0]
        loads[rows, shapes] += 1
        left[rows] -= part.size[shapes]
        friendly[rows] &= ~part.repels[shapes]
        worth[rows] += gain[gain > 0]
    best = (
        np.argsort(-worth.reshape(-1, tries))[:, :_KEPT] + tries * np.arange(len(models))[:, None]
    )
    return np.column_stack((best.ravel() // tries, loads[best.ravel()]))
