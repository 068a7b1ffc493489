"""An order of moves in which each pod has room when its turn comes."""

from collections import defaultdict

from .problem import NOWHERE, Layout


def ordered_moves(goal: Layout) -> list[tuple[int, int]] | None:
    """Pods and their new nodes. Where pods wait for each other in a ring, one steps aside to any
    node with room, and so moves twice. None if none can, or if that takes too many moves."""
    problem, target = goal.problem, goal.where.tolist()
    now = Layout(problem, problem.home, goal.in_use)
    moving = ((goal.where != problem.home) & (problem.home != NOWHERE)).nonzero()[0].tolist()
    # Nodes are emptied one after another, so that a plan that is cut short has freed some.
    moving.sort(key=lambda pod: (goal.in_use[problem.home[pod]], problem.home[pod]))
    moves: list[tuple[int, int]] = []
    waiting = defaultdict[int, list[int]](list)
    """By node, the pods that want to go there."""
    leaving = defaultdict[int, dict[int, None]](dict)
    for pod in moving:
        leaving[problem.home.item(pod)][pod] = None

    def move(pod: int, node: int) -> list[int]:
        """Gives the pods that may have room now."""
        leaving[source := now.where.item(pod)].pop(pod, None)
        now.put(pod, node)
        moves.append((pod, node))
        return waiting.pop(source, [])

    def advance(ready: list[int]) -> None:
        while ready:
            if now.has_room(pod := ready.pop(), target[pod]):
                ready += move(pod, target[pod])
            else:
                waiting[target[pod]].append(pod)

    def step_aside() -> bool:
        for node in list(waiting):
            for pod in sorted(leaving[node], key=problem.bulk.item, reverse=True):
                free = now.with_room(pod) & (goal.in_use | ~problem.is_new)
                free[node] = False
                # Where others are yet to arrive, it would be in their way.
                free[list(waiting)] = False
                if free.any():
                    advance(move(pod, int((free + (free & goal.in_use) * 1).argmax())))
                    return True
        return False

    advance(moving[::-1])
    while waiting:
        if not step_aside():
            return None
    return moves if len(moves) <= problem.max_moves else None
