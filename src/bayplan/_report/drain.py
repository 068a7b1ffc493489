"""`drain` in the terminal and as a page."""

from collections.abc import Iterable

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.drain import Concern, Drain, Move
from bayplan._wording import counted, some

from .page import print_page, section, table, tag
from .page.plan import bay_plan
from .terminal import BAD, CAUTION, FAINT, GOOD, NAME, Rows, console, heading, item, say

_ROWS = 25
_TITLES = {
    "Unschedulable": "No node",
    "PinnedVolume": "Pinned volume",
    "ComesBack": "Comes back",
    "NoController": "No controller",
    "LocalStorage": "Local storage",
    "PendingPods": "Pending pods",
}


def print_text(answer: Drain) -> None:
    out = console()
    verdict, counts = _headline(answer)
    say(out, (verdict, f"{NAME} {GOOD if answer.safe else BAD}"), " ", counts)
    for title, concerns, mark in (
        ("In the way", answer.blockers, ("x", BAD)),
        ("Worth knowing", answer.cautions, ("!", CAUTION)),
    ):
        if concerns:
            heading(out, title)
        for concern in _foremost(concerns):
            item(out, mark, (f"{_title(concern)}: ", NAME), concern.message)
            if concern.pods:
                say(out, (some(concern.pods), FAINT), indent=4)
        if rest := len(concerns) - len(_foremost(concerns)):
            say(out, (f"and {rest:,} more like these: see -o json or -o html", FAINT), indent=2)
    if answer.pods:
        heading(out, "Moves")
        rows = Rows("pod", "from", "to")
        for move, moved in _stuck_first(answer)[:_ROWS]:
            target = (move.node or "nowhere", GOOD if moved else BAD)
            rows.add(f"{move.namespace}/{move.name}", move.from_node, target)
        rows.print(out)
        if len(answer.pods) > _ROWS:
            say(out, (f"and {len(answer.pods) - _ROWS:,} more", FAINT), indent=2)


def print_html(answer: Drain, plan: BayPlan) -> None:
    verdict, counts = _headline(answer)
    sections = [
        tag("p", verdict, class_=f"headline {'good' if answer.safe else 'bad'}"),
        tag("p", counts),
    ]
    for title, concerns in (("In the way", answer.blockers), ("Worth knowing", answer.cautions)):
        if rows := [(_title(each), each.message, some(each.pods, 20)) for each in concerns]:
            sections.append(section(title, table(["what", "why", "pods"], rows)))
    moves = [
        (
            f"{move.namespace}/{move.name}",
            move.from_node,
            tag("span", move.node or "nowhere", class_="good" if moved else "bad"),
        )
        for move, moved in _stuck_first(answer)
    ]
    if moves:
        sections.append(section("Moves", table(["pod", "from", "to"], moves)))
    if all(each.reason != "Order" for each in answer.blockers):  # or it may show another order
        sections.append(bay_plan(plan, "After the drain"))
    print_page("drain", sections, answer.warnings)


def _headline(answer: Drain) -> tuple[str, str]:
    moved = sum(elsewhere for _, elsewhere in _stuck_first(answer))
    counts = f"{moved:,} of {counted(len(answer.pods), 'pod')} can be placed elsewhere"
    if not answer.pods:
        counts = "No pod has to move"
    if answer.staying:
        stay = counted(len(answer.staying), "DaemonSet or static pod")
        counts += f"; {stay} would stay"
    return (
        f"Draining {some(answer.nodes)} is {'safe' if answer.safe else 'not safe'}.",
        f"{counts}.",
    )


def _foremost(concerns: Iterable[Concern]) -> list[Concern]:
    """A few of each reason, so that many of one cannot hide another."""
    by_reason: dict[str, list[Concern]] = {}
    for concern in concerns:
        by_reason.setdefault(concern.reason, []).append(concern)
    return [concern for alike in by_reason.values() for concern in alike[:5]]


def _title(concern: Concern) -> str:
    return _TITLES.get(concern.reason, concern.reason)


def _stuck_first(answer: Drain) -> list[tuple[Move, bool]]:
    """Each with whether the pod gets another node."""
    nowhere = {None, *answer.nodes}
    return sorted(((move, move.node not in nowhere) for move in answer.pods), key=lambda m: m[1])
