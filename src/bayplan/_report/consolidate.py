"""The reports of `consolidate` and `consolidate --for`."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.consolidate.records import Consolidation, Hold, Room
from bayplan._questions.drain import Move
from bayplan._wording import counted, some

from . import blocks as b
from .cost import rate
from .drain import TITLES, concern_list
from .launched import launched_section

_ROWS = 25
_TITLES = TITLES | {
    "DoNotDisrupt": "Do not disrupt",
    "ControlPlane": "Control plane",
    "PoolMinimum": "Pool minimum",
    "MaxMoves": "Too many moves",
    "NotSteerable": "Not steerable",
}
_ENDINGS = {
    "TimeLimit": "The search ran out of time: a longer --time-limit may find a better plan.",
    "Interrupted": "The search was interrupted: this is the best plan so far.",
}


def consolidation_report(
    answer: Consolidation, before: BayPlan | None, after: BayPlan | None
) -> b.Blocks:
    nodes, price, freed = answer.nodes, answer.price, answer.removable
    among = counted(len(freed) + len(answer.staying), "node")
    new = f", for {counted(len(answer.launched), 'new node')}" * bool(answer.launched)
    verdict = f"{len(freed):,} of {among} can go{new}." if freed else f"None of {among} can go."
    more = f"That takes {counted(len(answer.moves), 'eviction')}" * bool(freed)
    if freed and price:
        saved = price.before - price.after
        more += f", and saves {rate(saved)}"
    yield b.Headline(verdict, bool(freed), more and f"{more}.")
    rows = [("nodes", *(f"{n:,}" for n in (nodes.before, nodes.after, nodes.lower_bound)))]
    if price:
        amounts = price.before, price.after, price.lower_bound
        rows.append(("price, an hour", *(f"{amount:,.2f}" for amount in amounts)))
    yield b.Section("", [b.Table(("", ">before", ">after", ">lower bound"), rows)])
    goal = price or nodes
    if goal.after > goal.lower_bound * 1.0001:
        if answer.search in _ENDINGS:
            yield b.Paragraph(_ENDINGS[answer.search])
        elif not answer.steered:
            yield b.Paragraph("With --steer, a plan chooses where pods go, and may free more.")
    yield from launched_section(answer.launched)
    if freed:
        evictions = Counter(move.from_node for move in answer.moves)

        def row(name: str) -> tuple[str, ...]:
            cost = f"{answer.prices[name]:.4f}" if name in answer.prices else ""
            return (name, f"{evictions[name]:,}", cost)[: 2 + bool(price)]

        table = b.table_of(("node", ">pods", ">price")[: 2 + bool(price)], row)
        title = (
            "Nodes that can go" if answer.steered else "Cordon all these, then drain each in turn"
        )
        yield b.Section(title, b.shortened(freed, _ROWS, table))
    if answer.steered:
        yield from _moves(answer.moves)
    held = [
        (node.name, b.Span(f"held: {_TITLES.get(reason, reason)}", "faint"))
        for node in answer.staying
        for reason in dict.fromkeys(hold.reason for hold in node.holds)
    ]
    going = b.marked(freed, "can go", "good")
    if before:
        yield b.Plan("Before", before, going + held)
    if after and freed:
        yield b.Plan("After", after, going)
    if answer.staying:
        yield b.Section("What holds the others", _holds(answer))
    if answer.cautions:
        yield b.Section("Worth knowing", concern_list(answer.cautions, "!"))


def room_report(answer: Room, before: BayPlan | None, after: BayPlan | None) -> b.Blocks:
    pods, fit = some(list(answer.pods), 1), "fit" if len(answer.pods) > 1 else "fits"
    if answer.fits:
        when = f"after {counted(len(answer.moves), 'move')}" if answer.moves else "without a move"
        nodes = sorted(set(filter(None, answer.pods.values())))
        yield b.Headline(f"{pods} {fit} {when}.", True, f"The room is on {some(nodes)}.")
    else:
        yield b.Headline(f"No moves were found that make room for {pods}.", False)
        yield b.Paragraph(answer.message)
    if answer.search in _ENDINGS:
        yield b.Paragraph(_ENDINGS[answer.search])
    yield from _moves(answer.moves)
    if answer.cautions:
        yield b.Section("Worth knowing", concern_list(answer.cautions, "!"))
    room = b.marked(sorted(set(filter(None, answer.pods.values()))), "the room", "good")
    yield from (
        b.Plan(title, plan, room) for title, plan in (("Before", before), ("After", after)) if plan
    )


def _moves(moves: Sequence[Move]) -> b.Blocks:
    def row(move: Move) -> tuple[str, ...]:
        return f"{move.namespace}/{move.name}", move.from_node, move.node or ""

    if moves:
        table = b.table_of(("pod", "from", "to"), row)
        yield b.Section("Moves, in order", b.shortened(moves, _ROWS, table))


def _holds(answer: Consolidation) -> b.Blocks:
    alike = defaultdict[Hold, dict[str, str | None]](dict)
    for node in answer.staying:
        for hold in node.holds:
            alike[Hold(hold.reason, hold.message)].setdefault(node.name, hold.pod)

    def item(hold: Hold) -> b.Item:
        names = [f"{node} (for {pod})" if pod else node for node, pod in alike[hold].items()]
        few, every = b.Span(some(names), "faint"), some(names, len(names))
        nodes = b.Paragraph(few) if few.text == every else b.Folded(few, [b.Paragraph(every)])
        title = b.strong(f"{_TITLES.get(hold.reason, hold.reason)}:")
        return b.Item((title, " ", hold.message), "-", under=[nodes])

    holds = sorted(alike, key=lambda hold: (hold.reason == "Unschedulable", -len(alike[hold])))
    return b.shortened(
        holds, _ROWS, lambda listed: b.List(map(item, listed)), advice=": see -o json or -o html"
    )
