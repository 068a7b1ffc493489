"""The best layout of some nodes, as an integer program. For a small cluster these are all nodes."""

import numpy as np

from .problem import Layout
from .solver import IntegerProgram
from .subproblem import Subproblem


def solved(part: Subproblem, seconds: float) -> tuple[Layout | None, bool]:
    """The best layout found, and whether these nodes allow no better one."""
    program, in_use = IntegerProgram(), part.layout.in_use[part.nodes]
    fit = np.where(part.size > 0, part.room[:, None] // part.size.clip(1), part.demand[:, None])
    most = np.minimum(fit.min(2), part.demand) * part.allowed
    stayed = np.minimum(part.now, part.at_home)
    # Variables: whether each node is used, and how many pods of each shape stay or come there.
    used = program.variables(part.cost, ~part.may_go, 1, in_use)
    stay = program.variables(0, 0, part.at_home, stayed)
    come = program.variables(part.move_cost * part.is_move, 0, most, part.now - stayed)
    for shape, demand in enumerate(part.demand):
        program.at_most(-demand, (stay[:, shape], -1), (come[:, shape], -1))
    for node, room in enumerate(part.room):
        for shares in (part.size[:, room > 0] / room[room > 0]).T:
            program.at_most(0, (stay[node], shares), (come[node], shares), (used[node], -1))
        for shape in part.at_home[node].nonzero()[0]:
            program.at_most(0, (stay[node, shape], 1), (used[node], -part.at_home[node, shape]))
        # Where a pod comes, none may be that it repels. Those that are together may stay so.
        for shape in (part.repels.any(1) & (most[node] > 0)).nonzero()[0]:
            repelled = part.repels[shape]
            others = repelled & (np.arange(len(repelled)) != shape)
            comes = program.variables(0, 0, 1, part.now[node, shape] > stayed[node, shape])
            count = 1 if repelled[shape] else most[node, shape]
            program.at_most(0, (come[node, shape], 1), (comes, -count))
            count = part.at_home[node] @ repelled + most[node] @ others
            program.at_most(count, (stay[node], repelled), (come[node], others), (comes, count))
    for weights, limit in part.limits:
        program.at_most(limit, (used, weights))
    program.at_most(part.max_moves, (come, part.is_move))
    values, _, is_final = program.minimize(seconds, gap=part.move_cost / 2)
    if values is None:
        return None, is_final
    return part.laid_out(values[stay] + values[come], values[used] > 0), is_final
