"""The best layout of some nodes, as an integer program. For a small cluster these are all nodes."""

from collections import defaultdict

import numpy as np

from bayplan._cluster.columns import Rows

from .problem import NOWHERE, Layout
from .solver import IntegerProgram

Counts = dict[tuple[int, int], tuple[int, int]]
"""By shape and node: the variable that counts some pods there, and the most that it can be."""


def solved(layout: Layout, nodes: Rows, seconds: float) -> tuple[Layout | None, bool]:
    """The best layout found, and whether these nodes allow no better one."""
    problem, program = layout.problem, IntegerProgram()
    pods = (np.isin(layout.where, nodes) | (layout.where == NOWHERE)).nonzero()[0]
    alike = defaultdict[int, list[int]](list)
    for pod in pods.tolist():
        alike[problem.shape.item(pod)].append(pod)
    unit = problem.cost[nodes].mean() or 1
    per_move = max(problem.move_cost / unit, 0.5 / (len(pods) + 1))
    if np.ptp(problem.cost[nodes]) and not problem.move_cost:
        per_move /= 100
    used = {
        n: program.variable(problem.cost[n] / unit, not problem.may_go[n], 1, layout.in_use[n])
        for n in nodes.tolist()
    }
    # A node that is overbooked may stay so.
    room = problem.room[nodes] - layout.free.T[nodes].clip(None, 0)
    stay, come, moves = Counts(), Counts(), list[tuple[int, float]]()
    for shape, members in alike.items():
        size, home, where = problem.size[members[0]], problem.home[members], layout.where[members]
        fit = (room[:, size > 0] // size[size > 0]).min(1, initial=len(members))
        fit *= problem.masks[problem.mask_of[members[0]], nodes]
        terms = []
        for node, most in zip(nodes.tolist(), fit.tolist(), strict=True):
            here = where == node
            if at_home := int((home == node).sum()):
                count = program.variable(0, 0, at_home, (here & (home == node)).sum())
                program.at_most(0, [(count, 1), (used[node], -at_home)])
                stay[shape, node] = count, at_home
                terms.append((count, -1.0))
            if most > 0:
                is_move = home[0] != NOWHERE
                count = program.variable(per_move * is_move, 0, most, (here & (home != node)).sum())
                come[shape, node] = count, most
                terms.append((count, -1.0))
                moves.append((count, is_move))
        program.at_most(-len(members), terms)
    model = {shape: members[0] for shape, members in alike.items()}
    for node, amounts in zip(nodes.tolist(), room, strict=True):
        counts = [
            (s, each[s, node][0]) for each in (stay, come) for s in alike if (s, node) in each
        ]
        for resource in amounts.nonzero()[0].tolist():
            shares = ((v, problem.size[model[s], resource] / amounts[resource]) for s, v in counts)
            program.at_most(0, [*shares, (used[node], -1)])
        _keep_apart(program, layout, model, node, stay, come)
    elsewhere = layout.in_use.copy()
    elsewhere[nodes] = False
    for weights, most in problem.limits:
        program.at_most(most - weights[elsewhere].sum(), ((v, weights[n]) for n, v in used.items()))
    if problem.max_moves < np.inf:
        others = np.delete((layout.where != problem.home) & (problem.home != NOWHERE), pods)
        program.at_most(problem.max_moves - others.sum(), moves)
    values, _, is_final = program.minimize(seconds, gap=per_move / 2)
    if values is None:
        return None, is_final
    where, in_use = layout.where.copy(), layout.in_use.copy()
    in_use[nodes], where[pods] = values[list(used.values())] > 0, NOWHERE
    for places in (stay, come):
        for (shape, node), (count, _) in places.items():
            if values[count]:
                left = [p for p in alike[shape] if where[p] == NOWHERE]
                left = [p for p in left if places is come or problem.home[p] == node]
                where[left[: int(values[count])]] = node
    return Layout(problem, where, in_use), is_final


def _keep_apart(
    program: IntegerProgram,
    layout: Layout,
    model: dict[int, int],
    node: int,
    stay: Counts,
    come: Counts,
) -> None:
    """Where a pod arrives, none may be that it repels. Those that are together may stay so."""
    problem, shapes = layout.problem, defaultdict[int, list[int]](list)
    for shape, pod in model.items():
        shapes[problem.group.item(pod)].append(shape)
    for group in shapes.keys() - {0}:
        repelled = problem.repels[group] & shapes.keys()
        arrivals = [come[s, node] for s in shapes[group] if (s, node) in come]
        if not (arrivals and repelled):
            continue
        rivals = [
            each[shape, node]
            for other in repelled
            for each in ((stay,) if other == group else (stay, come))
            for shape in shapes[other]
            if (shape, node) in each
        ]
        here = (layout.where == node) & (problem.home != node) & (problem.group == group)
        any_arrive = program.variable(0, 0, 1, here.any())
        most = 1 if group in repelled else sum(most for _, most in arrivals)
        program.at_most(0, [*((count, 1) for count, _ in arrivals), (any_arrive, -most)])
        if most := sum(most for _, most in rivals):
            program.at_most(most, [*((count, 1) for count, _ in rivals), (any_arrive, most)])
