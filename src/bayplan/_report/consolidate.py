"""The reports of `consolidate` and `consolidate --for`."""

from collections import Counter

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.consolidate.records import Consolidation, Hold, Room
from bayplan._wording import counted, some

from . import blocks as b
from .cost import launched_section, money, rate
from .drain import moves_section, of_concerns
from .reasons import Reason, in_the_way, reason_list, worth_knowing

_ENDINGS = {
    "TimeLimit": "The search ran out of time: a longer --time-limit may find a better plan.",
    "Interrupted": "The search was interrupted: this is the best plan so far.",
}


def consolidation_report(
    answer: Consolidation, before: BayPlan | None, after: BayPlan | None
) -> b.Blocks:
    nodes, price, freed = answer.nodes, answer.price, answer.removable
    selected = len(freed) + len(answer.staying)
    among = counted(selected, "node" if selected == nodes.before else "selected node")
    new = f", for {counted(len(answer.launched), 'new node')}" * bool(answer.launched)
    verdict = f"{len(freed):,} of {among} can go{new}." if freed else f"None of {among} can go."
    more = f"That takes {counted(len(answer.moves), 'eviction')}" * bool(freed)
    if freed and price:
        saved = price.before - price.after
        more += f", and saves {rate(saved)}"
    yield b.Headline(verdict, bool(freed), more and f"{more}.")
    rows = [
        (
            "nodes in the cluster",
            *(f"{n:,}" for n in (nodes.before, nodes.after, nodes.lower_bound)),
        )
    ]
    if price:
        amounts = price.before, price.after, price.lower_bound
        rows.append(("price, an hour", *map(money, amounts)))
    goal = price or nodes
    if goal.after > goal.lower_bound * 1.0001:
        if answer.search in _ENDINGS:
            yield b.Paragraph(_ENDINGS[answer.search])
        elif not answer.steered:
            yield b.Paragraph("With --steer, a plan chooses where pods go, and may free more.")
    yield b.Section("", [b.Table(("", ">before", ">after", ">lower bound"), rows)])
    if freed:
        evictions = Counter(move.from_node for move in answer.moves)

        def row(name: str) -> tuple[str, ...]:
            cost = money(answer.prices[name]) if name in answer.prices else ""
            return (name, f"{evictions[name]:,}", cost)[: 2 + bool(price)]

        table = b.table_of(("node", ">evictions", ">price, an hour")[: 2 + bool(price)], row)
        how = "cordon them all, then drain each in turn" * (not answer.steered)
        yield b.Section("Nodes that can go", b.shortened(freed, table), how)
    if answer.steered:
        yield from moves_section("Moves, in order", answer.moves)
    yield from launched_section(answer.launched)
    if answer.staying:
        yield b.Section("Why the others stay" if freed else "Why they stay", [_holds(answer)])
    yield from worth_knowing(of_concerns(answer.cautions))
    held = [
        (node.name, b.Span(f"held: {reason}", "faint"))
        for node in answer.staying
        for reason in dict.fromkeys(hold.reason for hold in node.holds)
    ]
    going = b.marked(freed, "can go", "good")
    if before:
        yield b.Plan("Before", before, going + held)
    if after and freed:
        yield b.Plan("After", after, going)


def room_report(answer: Room, before: BayPlan | None, after: BayPlan | None) -> b.Blocks:
    pods, fit = some(list(answer.pods), 1), "fit" if len(answer.pods) > 1 else "fits"
    nodes = sorted(set(filter(None, answer.pods.values())))
    if answer.fits:
        when = f"after {counted(len(answer.moves), 'move')}" if answer.moves else "without a move"
        yield b.Headline(f"{pods} {fit} {when}.", True, f"The room is on {some(nodes)}.")
    else:
        yield b.Headline(f"No moves were found that make room for {pods}.", False)
    if answer.search in _ENDINGS:
        yield b.Paragraph(_ENDINGS[answer.search])
    if not answer.fits:
        yield from in_the_way([Reason("Unschedulable", answer.message, list(answer.pods))])
    yield from moves_section("Moves, in order", answer.moves)
    yield from worth_knowing(of_concerns(answer.cautions))
    for title, plan in ("Before", before), ("After", after):
        if plan:
            yield b.Plan(title, plan, b.marked(nodes, "the room", "good"))


def _holds(answer: Consolidation) -> b.List:
    """Lack of room comes last: it is what holds a node when nothing else does."""
    lack_of_room = ("Order", "Unschedulable")
    holds = [
        Reason(hold.reason, _why(hold), [node.name])
        for node in answer.staying
        for hold in node.holds
    ]
    holds.sort(key=lambda hold: hold.name in lack_of_room)
    return reason_list(holds, "-", alike=(*lack_of_room, "MaxMoves", "PinnedVolume"))


def _why(hold: Hold) -> str:
    if hold.pod and "a pod fits" in hold.message:
        return hold.message.replace("a pod fits", f"{hold.pod} fits", 1)
    return f"{hold.pod}: {hold.message}" if hold.pod else hold.message
