"""`explain` in the terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console

from bayplan._offline.explain import Explanation
from bayplan._wording import counted

from . import reasons
from .reasons import GROUPS_SHOWN, Case
from .terminal import BAD, CAUTION, FAINT, GOOD, NAME, Rows, console, heading, item, say, text

_LISTED = 30


def print_explanations(answers: Iterable[Explanation]) -> None:
    out, cases = console(), reasons.cases(answers)
    if not cases:
        say(out, "No pod is Pending. Name one to see why it runs where it does.")
    told = [case for case in cases if case.told]
    for number, case in enumerate(told):
        if number:
            out.print()
        print_case(out, case)
    if rest := [case for case in cases if not case.told]:
        if told:
            heading(out, "Other pods without a node", "each judged alone; name one for more")
        else:
            say(
                out,
                ("Pods without a node", NAME),
                ("  each judged alone; name one for more", FAINT),
            )
        _list(out, rest)


def print_case(out: Console, case: Case) -> None:
    answer = case.answer
    say(out, (answer.key, NAME), " ", (reasons.verdict(answer), GOOD if answer.fits else BAD))
    say(out, reasons.asks(case))
    for note in answer.notes:
        say(out, (reasons.sentence(note), CAUTION))
    if answer.fits:
        _scores(out, answer)
    if comparison := answer.comparison:
        title, lines = reasons.contest(comparison, answer)
        heading(out, title)
        for line in lines:
            item(out, ("x", BAD) if comparison.node.blockers else "", line)
    if not answer.fits:
        _blockers(out, answer)
        _fixes(out, answer)
        _preemption(out, answer)
    elif answer.groups and not answer.comparison:
        _blockers(out, answer)


def _blockers(out: Console, answer: Explanation) -> None:
    if answer.refusals or answer.groups:
        heading(out, "Ruled out" if answer.fits else "What is in the way")
    for refusal in answer.refusals:
        item(out, ("x", BAD), reasons.blocker_line(refusal), (f"  {refusal.plugin}", FAINT))
    if free := reasons.unblocked(answer):
        say(out, free, indent=2)
    shown = GROUPS_SHOWN + (len(answer.groups) == GROUPS_SHOWN + 1)
    for group in answer.groups[:shown]:
        say(out, (counted(len(group.nodes), "node"), NAME), reasons.where(group), indent=2)
        for obstacle in group.obstacles:
            for line in reasons.obstacle_lines(obstacle, group):
                item(out, ("x", BAD), line, (f"  {obstacle.plugin}", FAINT), indent=4)
    if rest := answer.groups[shown:]:
        nodes = counted(sum(len(group.nodes) for group in rest), "more node")
        say(out, (nodes, NAME), f", in {len(rest)} combinations of:", indent=2)
        item(out, ("x", BAD), reasons.tally(rest), indent=4)


def _fixes(out: Console, answer: Explanation) -> None:
    if answer.fixes:
        heading(out, "What would make it fit", "any one; each was tried in the scheduler")
    elif answer.node_count:
        heading(out, "What would make it fit")
        say(out, "None of the changes that bayplan tries is enough.", indent=2)
    for number, fix in enumerate(answer.fixes or (), 1):
        changes, outcome = reasons.fix_line(fix)
        item(out, f"{number}.", changes, ": ", (outcome, GOOD))


def _preemption(out: Console, answer: Explanation) -> None:
    if answer.preemption:
        heading(out, "Preemption would make room")
        say(out, reasons.eviction(answer.preemption), indent=2)
        for line in reasons.broken(answer.preemption.broken_budgets):
            say(out, (line, CAUTION), indent=2)
    elif answer.no_preemption:
        heading(out, "Preemption would not help")
        say(out, reasons.sentence(answer.no_preemption), indent=2)


def _scores(out: Console, answer: Explanation) -> None:
    nodes, scores = reasons.score_rows(answer)
    if not scores:
        return
    heading(out, "Scores", "weighted; the highest total wins")
    rows = Rows("", *(f">{node.name}" for node in nodes))
    for plugin, values in scores:
        style = FAINT if len(set(values)) == 1 else ""
        rows.add((plugin, style), *((f"{value:,}", style) for value in values))
    rows.add(("total", NAME), *((f"{node.total:,}", NAME) for node in nodes))
    rows.print(out)


def _list(out: Console, cases: Sequence[Case]) -> None:
    lines, rows = reasons.in_short(cases), Rows("", "")
    for line in lines[:_LISTED]:
        more = f" and {line.pods - 1:,} more" if line.pods > 1 else ""
        rows.add(
            text(line.first.key, (more, FAINT)), (line.outcome, GOOD if line.first.fits else BAD)
        )
    rows.print(out)
    if rest := lines[_LISTED:]:
        pods = sum(line.pods for line in rest)
        stuck = sum(line.pods for line in rest if not line.first.fits)
        say(out, f"and {pods:,} more, of which {stuck:,} do not fit; -o json has all", indent=2)
