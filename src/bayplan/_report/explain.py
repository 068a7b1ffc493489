"""The report of `explain`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from bayplan._objects.quantity import spelt
from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.explain import (
    Blocker,
    Comparison,
    Explanation,
    Fix,
    GroupBlocker,
    NodeGroup,
    Preemption,
    distinct_blockers,
)
from bayplan._wording import counted, some, some_names

from . import blocks as b

_GROUPS = 5
_ROWS = 30


class _Replicas(NamedTuple):
    """Pods that fare alike: the answer for the first, and the names of the others."""

    first: Explanation
    others: list[str]


def explain_report(answers: Iterable[Explanation], plan: BayPlan | None) -> b.Blocks:
    found: dict[str, _Replicas] = {}
    for answer in answers:
        if answer.same_as in found:
            found[answer.same_as].others.append(answer.name)
        else:
            found[answer.key] = _Replicas(answer, [])
    if not found:
        yield b.Paragraph("No pod is Pending. Name one to see why it runs where it does.")
    briefly = []
    for each in sorted(found.values(), key=lambda each: each.first.fits):
        if each.first.ranking or each.first.fixes is not None:
            yield article(*each)
        else:
            briefly.append(each)
    if briefly:
        title = "Other pods without a node" if len(briefly) < len(found) else "Pods without a node"
        yield b.Section(title, _one_line_each(briefly), "each judged alone; name one for more")
    if plan:
        yield b.Plan("Bay plan", plan)


def article(answer: Explanation, replicas: Sequence[str] = ()) -> b.Article:
    title = b.strong(answer.key), " ", b.judged(_verdict(answer), answer.fits)
    return b.Article(title, _reasons(answer, replicas))


def amounts(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{spelt(name, size)} {name}" for name, size in sizes.items()) or "nothing"


def plain_reason(reason: str) -> str:
    """kube-scheduler's words, without its "node(s)"."""
    return reason.removeprefix("node(s) ").replace("(s)", "s")


def blocker_line(blocker: Blocker | GroupBlocker) -> str:
    return blocker.detail or plain_reason(blocker.reason)


def group_blocker_lines(blocker: GroupBlocker, group: NodeGroup) -> list[str]:
    """A lack of room is given for the node that has most. Other details each get a line."""
    if len(blocker.nodes_by_detail) == 1:
        return [blocker_line(blocker)]
    if blocker.nodes_by_detail and not blocker.is_lack_of_room:
        reason, commonest = plain_reason(blocker.reason), Counter(blocker.nodes_by_detail)
        return [f"{text or reason} ({counted(n, 'node')})" for text, n in commonest.most_common()]
    which = "the closest is" if blocker.is_lack_of_room else "for example on"
    return [f"{blocker_line(blocker)} ({which} {group.nodes[0]})"]


def fix_line(fix: Fix, subject: str = "") -> b.Text:
    """The changes, and where `subject` then fits."""
    changes = ", and ".join(fix.changes)
    where = fix.node or "the new node"
    if fix.feasible_count != 1:
        where = counted(fix.feasible_count, "node")
    return changes[0].upper() + changes[1:], ": ", b.Span(f"{subject}fits on {where}", "good")


def _verdict(answer: Explanation) -> str:
    """What follows the pod's name."""
    total, best = counted(answer.node_count, "node"), answer.best
    if answer.fits:
        fits = f"fits on {answer.feasible_count:,} of {total}"
        if answer.running_on:
            return f"runs on {answer.running_on}. Placed anew, it {fits}."
        choice = f"one of {len(best):,} that tie: {some_names(best)}" if best[1:] else best[0]
        return f"{fits}. It would go to {choice}."
    if answer.running_on:
        return f"runs on {answer.running_on}, but no node would take it if it were placed anew."
    if not answer.node_count:
        return "is Pending: there are no nodes."
    if answer.pod_blockers:
        return "is Pending, whatever the node."
    nowhere = f"fits on none of {total}" if answer.node_count > 1 else "does not fit the only node"
    return f"is Pending: it {nowhere}{', unless it preempts' * bool(answer.preemption)}."


def _reasons(answer: Explanation, replicas: Sequence[str]) -> b.Blocks:
    priority = f" and has priority {answer.priority:,}" if answer.priority else ""
    requests = f"It requests {amounts(answer.requests)}{priority}."
    if replicas:
        more = counted(len(replicas), "more replica")
        requests += f" The same goes for {more}: {some_names(replicas)}."
    yield b.Paragraph(requests)
    yield from (b.Paragraph(b.Span(_sentence(note), "caution")) for note in answer.notes)
    yield from _scores(answer)
    if answer.comparison:
        yield _comparison(answer.comparison, answer)
    if (answer.pod_blockers or answer.node_groups) and not (answer.fits and answer.comparison):
        yield b.Section("Ruled out" if answer.fits else "What is in the way", _blockers(answer))
    if answer.fixes:
        fixes = b.List((b.Item(fix_line(fix)) for fix in answer.fixes), numbered=True)
        yield b.Section(
            "What would make it fit", [fixes], "any one; each was tried in the scheduler"
        )
    if answer.fits or answer.pod_blockers:
        return
    if answer.node_count and not answer.fixes:
        none = b.Paragraph("None of the changes that bayplan tries is enough.")
        yield b.Section("What would make it fit", [none])
    if answer.preemption:
        yield b.Section("Preemption would make room", _preemption(answer.preemption))
    elif why := answer.no_preemption_reason:
        yield b.Section("Preemption would not help", [b.Paragraph(_sentence(why))])


def _scores(answer: Explanation) -> b.Blocks:
    nodes = list(answer.ranking)
    other = answer.comparison.node if answer.comparison else None
    if other and other.feasible and all(other.name != node.name for node in nodes):
        nodes = [*nodes[:2], other]
    rows = []
    for plugin in nodes[0].scores if nodes else ():
        if any(scores := [node.scores[plugin] for node in nodes]):
            cells = plugin, *(f"{score:,}" for score in scores)
            rows.append([b.Span(cell, "faint" if len(set(scores)) == 1 else "") for cell in cells])
    if rows:
        rows.append([b.strong("total"), *(b.strong(f"{node.total:,}") for node in nodes)])
        table = b.Table(["", *(f">{node.name}" for node in nodes)], rows)
        yield b.Section("Scores", [table], "weighted; the highest total wins")


def _comparison(comparison: Comparison, answer: Explanation) -> b.Section:
    node, winner = comparison.node, comparison.winner
    if node.blockers:
        items = [b.Item(blocker_line(each), "x") for each in node.blockers]
        return b.Section(f"{node.name} is ruled out", [b.List(items)])
    if not node.feasible:
        return b.Section(f"{node.name} was not tried, and no filter objects to it")
    if winner == node.name:
        ties = len(answer.best) - 1
        return b.Section(f"{winner} wins{f', level with {ties:,} more' * bool(ties)}")
    lead = sum(each.lead for each in comparison.differences)
    items = [
        b.Item(f"{each.lead:+} {each.plugin}{': ' * bool(each.detail)}{each.detail}")
        for each in comparison.differences
    ]
    return b.Section(f"{winner} beats {node.name} by {counted(lead, 'point')}", [b.List(items)])


def _blockers(answer: Explanation) -> b.Blocks:
    groups, refusals = answer.node_groups, answer.pod_blockers
    if refusals:
        yield b.List(b.Item(blocker_line(each), "x", each.plugin) for each in refusals)
        free = answer.node_count - sum(len(group.nodes) for group in groups)
        if free and all(each.plugin for each in refusals):
            yield b.Paragraph(f"No other plugin objects to {counted(free, 'node')}.")
    shown = _GROUPS + (len(groups) == _GROUPS + 1)
    items = list(map(_group, groups[:shown]))
    if rest := groups[shown:]:
        counts = Counter[str]()
        for group in rest:
            for blocker in group.blockers:
                counts[plain_reason(blocker.reason)] += len(group.nodes)
        reasons = "; ".join(f"{reason} ({count:,})" for reason, count in counts.most_common())
        nodes = b.strong(counted(sum(len(group.nodes) for group in rest), "more node"))
        folded = b.Folded(reasons, [b.List(map(_group, rest))], "x")
        items.append(b.Item((nodes, f", in {len(rest)} combinations of:"), under=[folded]))
    if items:
        yield b.List(items)


def _group(group: NodeGroup) -> b.Item:
    places = (("pool", group.pool), ("zone", group.zone))
    shared = ", ".join(f"{what} {name}" for what, name in places if name)
    where = f"{' in ' * bool(shared)}{shared}: {some_names(group.nodes)}"
    blockers = b.List(
        b.Item(line, "x", blocker.plugin)
        for blocker in distinct_blockers(group)
        for line in group_blocker_lines(blocker, group)
    )
    return b.Item((b.strong(counted(len(group.nodes), "node")), where), under=[blockers])


def _preemption(preemption: Preemption) -> b.Blocks:
    low, high = min(levels := preemption.priorities.values() or [0]), max(levels)
    priority = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    victims = f"{counted(len(preemption.victims), 'pod')} of priority {priority}"
    names = some(preemption.victims, 4)
    yield b.Paragraph(f"It would evict {victims} from {preemption.node}: {names}.")
    for budget in preemption.broken_budgets:
        yield b.Paragraph(b.Span(f"That breaks the PodDisruptionBudget {budget}.", "caution"))


def _one_line_each(cases: Iterable[_Replicas]) -> b.Blocks:
    """A controller's pods share a line if their outcome is the same, even on different nodes."""

    def outcome(answer: Explanation) -> str:
        if answer.fits:
            return f"fits on {counted(answer.feasible_count, 'node')}"
        return "fits by preemption" if answer.preemption else "does not fit"

    def row(line: _Replicas) -> tuple[b.Text, b.Text]:
        first, others = line
        verdict = b.judged(outcome(first), first.fits)
        pods = first.key, b.Span(f" and {len(others):,} more" * bool(others), "faint")
        return pods, b.Folded(verdict, [b.Paragraph(first.message)]) if first.message else verdict

    merged: dict[tuple[str, ...], _Replicas] = {}
    for first, others in cases:
        if (key := (first.namespace, first.controller or first.name, outcome(first))) in merged:
            merged[key].others.extend([first.name, *others])
        else:
            merged[key] = _Replicas(first, others)
    lines, table = list(merged.values()), b.table_of(("", ""), row)
    yield table(lines[:_ROWS])
    if rest := lines[_ROWS:]:
        pods = sum(1 + len(others) for _, others in rest)
        stuck = sum(1 + len(others) for first, others in rest if not first.fits)
        summary = f"and {pods:,} more, of which {stuck:,} do not fit"
        yield b.Folded(summary, [table(rest)], advice="; -o json has all")


def _sentence(note: str) -> str:
    return note[0].upper() + note[1:] + "." * (not note.endswith("."))
