"""`explain` in the terminal."""

from collections.abc import Iterable, Sequence

from rich.console import Console

from bayplan._questions.explain import Explanation, distinct_blockers
from bayplan._wording import counted

from . import sentences
from .sentences import GROUPS_SHOWN, Case
from .terminal import BAD, CAUTION, FAINT, GOOD, NAME, Rows, console, heading, item, say, text

_LISTED = 30


def print_text(answers: Iterable[Explanation]) -> None:
    out, cases = console(), sentences.cases(answers)
    if not cases:
        say(out, "No pod is Pending. Name one to see why it runs where it does.")
    told = [case for case in cases if case.has_reasons]
    for number, case in enumerate(told):
        if number:
            out.print()
        _case(out, case)
    if rest := [case for case in cases if not case.has_reasons]:
        if told:
            heading(out, "Other pods without a node", "each judged alone; name one for more")
        else:
            say(
                out,
                ("Pods without a node", NAME),
                ("  each judged alone; name one for more", FAINT),
            )
        _list(out, rest)


def _case(out: Console, case: Case) -> None:
    answer = case.answer
    say(out, (answer.key, NAME), " ", (sentences.verdict(answer), GOOD if answer.fits else BAD))
    say(out, sentences.request_line(case))
    for note in answer.notes:
        say(out, (sentences.sentence(note), CAUTION))
    if answer.fits:
        _scores(out, answer)
    if comparison := answer.comparison:
        title, lines = sentences.comparison_lines(comparison, answer)
        heading(out, title)
        for line in lines:
            item(out, ("x", BAD) if comparison.node.blockers else "", line)
    if not answer.fits:
        _blockers(out, answer)
        _fixes(out, answer)
        if not answer.pod_blockers:
            _preemption(out, answer)
    elif answer.node_groups and not answer.comparison:
        _blockers(out, answer)


def _blockers(out: Console, answer: Explanation) -> None:
    if answer.pod_blockers or answer.node_groups:
        heading(out, "Ruled out" if answer.fits else "What is in the way")
    for refusal in answer.pod_blockers:
        item(out, ("x", BAD), sentences.blocker_line(refusal), (f"  {refusal.plugin}", FAINT))
    if free := sentences.unblocked(answer):
        say(out, free, indent=2)
    shown = GROUPS_SHOWN + (len(answer.node_groups) == GROUPS_SHOWN + 1)
    for group in answer.node_groups[:shown]:
        say(out, (counted(len(group.nodes), "node"), NAME), sentences.where(group), indent=2)
        for blocker in distinct_blockers(group):
            for line in sentences.group_blocker_lines(blocker, group):
                item(out, ("x", BAD), line, (f"  {blocker.plugin}", FAINT), indent=4)
    if rest := answer.node_groups[shown:]:
        nodes = counted(sum(len(group.nodes) for group in rest), "more node")
        say(out, (nodes, NAME), f", in {len(rest)} combinations of:", indent=2)
        item(out, ("x", BAD), sentences.reason_counts(rest), indent=4)


def _fixes(out: Console, answer: Explanation) -> None:
    if answer.fixes:
        heading(out, "What would make it fit", "any one; each was tried in the scheduler")
    elif answer.node_count and not answer.pod_blockers:
        heading(out, "What would make it fit")
        say(out, "None of the changes that bayplan tries is enough.", indent=2)
    for number, fix in enumerate(answer.fixes or (), 1):
        changes, outcome = sentences.fix_line(fix)
        item(out, f"{number}.", changes, ": ", (outcome, GOOD))


def _preemption(out: Console, answer: Explanation) -> None:
    if answer.preemption:
        heading(out, "Preemption would make room")
        say(out, sentences.eviction(answer.preemption), indent=2)
        for line in sentences.broken(answer.preemption.broken_budgets):
            say(out, (line, CAUTION), indent=2)
    elif answer.no_preemption_reason:
        heading(out, "Preemption would not help")
        say(out, sentences.sentence(answer.no_preemption_reason), indent=2)


def _scores(out: Console, answer: Explanation) -> None:
    nodes, scores = sentences.score_rows(answer)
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
    lines, rows = sentences.short_lines(cases), Rows("", "")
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
