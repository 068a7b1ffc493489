"""A steered proposal: the search's moves, as far as the real scheduler agrees to them."""

from collections import defaultdict
from collections.abc import Callable

from bayplan._objects import Pod

from ..arrival_order import pod_size
from .columns import Columns
from .records import UNTRIED, Hold
from .scope import PlanScope, Proposal
from .search import Deadline, LayoutSearch

_FEW_PODS = 2000


def searched(
    scope: PlanScope,
    columns: Columns,
    bound: float,
    deadline: Deadline,
    on_step: Callable[[int], None],
) -> Proposal:
    """What the numbers allow. `on_step` hears how many nodes the best plan so far frees."""
    is_new, names = scope.is_new, scope.names

    def tell() -> None:
        on_step(int((~search.best.in_use & ~is_new).sum()))

    search = LayoutSearch(columns.problem, bound, deadline, scope.request.seed, tell)
    search.free_nodes()
    in_use = search.best.in_use
    return Proposal(
        [names[row] for row in (~in_use & ~is_new).nonzero()[0]],
        [names[row] for row in (in_use & is_new).nonzero()[0]],
        [(columns.pods[pod], names[node]) for pod, node in search.moves],
    )


async def rehearsed(scope: PlanScope, wish: Proposal, more: Deadline) -> Proposal:
    """Where the scheduler refuses a move, its pod takes another node, or its node stays. While
    there is `more` time, every other node is tried too, which tells what holds it."""
    kept = {name for name in wish.freed if name in scope.holds}
    moves = [m for m in wish.moves if m[0].node_name not in kept and m[0].key not in scope.pinned]
    wish = Proposal([name for name in wish.freed if name not in kept], wish.added, moves)
    plans = [await _Steering(scope).follow(wish, more)]
    if sum(map(len, scope.movable.values())) <= _FEW_PODS and wish.moves:
        # Where the columns miss what is scarce, such as devices, the search can be a hindrance.
        plans.append(await _Steering(scope).follow(Proposal(), more))

    def rank(plan: Proposal) -> tuple[float, int]:
        return scope.cost_of(plan), len(plan.moves)

    if (best := min(plans, key=rank)).moves == wish.moves and {*best.freed} >= {*wish.freed}:
        return best
    # Some moves may now free nothing, and some pods may move twice for no reason.
    freed = set(best.freed)
    goal = {pod: node for pod, node in best.moves if pod.node_name in freed}
    direct = await _Steering(scope).follow(Proposal(best.freed, best.added, [*goal.items()]), more)
    return min(best, direct, key=rank)


class _Steering:
    def __init__(self, scope: PlanScope) -> None:
        self._scope, self._rehearsal, self._plan = scope, scope.rehearsal, Proposal()
        self._on = defaultdict[str, dict[Pod, None]](dict)
        self._on |= {name: dict.fromkeys(pods) for name, pods in scope.movable.items()}
        self._node_of: dict[Pod, str] = {}
        self._size = pod_size(scope.world)

    async def follow(self, wish: Proposal, more: Deadline) -> Proposal:
        scope, plan = self._scope, self._plan
        plan.added = list(wish.added)
        with self._rehearsal.trial() as trial:
            self._rehearsal.cordon(trial, scope.unused_offers(plan))
            refused = {}
            for pod, node in wish.moves:
                refused[pod] = None if await self._move(pod, node) else node
            for pod, late in refused.items():
                if late:
                    await self._move(pod, late)
            self._in_use = scope.in_use(plan)
            visited = {node for _, node in plan.moves}
            planned = dict.fromkeys([*(n for n in wish.added if n not in visited), *wish.freed])
            others = sorted(
                (name for name in scope.candidates if name not in planned),
                key=lambda name: len(self._on[name]) / scope.cost[scope.row_of[name]],
            )
            for name in (*sorted(planned, key=lambda name: bool(self._on[name])), *others):
                hold = await self._empty(name) if name in planned or more.left else UNTRIED
                if hold:
                    plan.holds[name] = hold
                elif name in plan.added:
                    plan.added.remove(name)
                else:
                    plan.freed.append(name)
        return plan

    async def _move(self, pod: Pod, node: str) -> bool:
        if moved := await self._rehearsal.move(pod, node):
            self._note(pod, node)
        return moved

    def _note(self, pod: Pod, node: str) -> None:
        del self._on[self._node_of.get(pod, pod.node_name)][pod]
        self._on[node][pod], self._node_of[pod] = None, node
        self._plan.moves.append((pod, node))

    async def _empty(self, name: str) -> Hold | None:
        scope, in_use = self._scope, self._in_use.copy()
        in_use[scope.row_of[name]] = False
        if hold := scope.broken_limit(in_use):
            return hold
        pods = sorted(self._on[name], key=self._size, reverse=True)
        with self._rehearsal.trial() as trial:
            self._rehearsal.cordon(trial, [name])
            if isinstance(moves := await self._rehearsal.disperse(trial, pods), Hold):
                return moves
            if hold := scope.too_many_moves(len(self._plan.moves), len(moves)):
                return hold
            trial.commit()
        for pod, node in moves:
            self._note(pod, node)
        self._in_use = in_use
        return None
