"""The report of `explain`."""

import re
import shlex
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from bayplan._objects.quantity import spelt
from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.explain import (
    Blocker,
    Explanation,
    Finding,
    Fix,
    GroupBlocker,
    NodeGroup,
    Preemption,
    ScoreComparison,
    distinct_blockers,
)
from bayplan._questions.explain.question import Explanations
from bayplan._wording import counted, some, some_names

from . import blocks as b
from .cost import launched_section

_GROUPS = 5
# A cause and its detail. "Which the pod does not tolerate" is no detail: it can go unsaid.
_DETAIL = re.compile(r"(.+?)(?: \((.+)\)|[.:] (.+)|, which the pod [\w ]+)")


class _Replicas(NamedTuple):
    """Pods that fare alike: the answer for the first, and the names of the others."""

    first: Explanation
    others: list[str]


def explain_report(answers: Explanations, plan: BayPlan | None, *, brief: bool = False) -> b.Blocks:
    found: dict[str, _Replicas] = {}
    for answer in answers:
        if answer.same_as in found:
            found[answer.same_as].others.append(answer.name)
        else:
            found[answer.key] = _Replicas(answer, [])
    if not (found or answers.findings):
        yield b.Headline(
            "No pod is waiting for a node.", True, "Name one to see why it is where it is."
        )
    # A Pending pod is why its workload waits, so it comes first, unless a later pod was named.
    leading = [each for each in answers.findings if each.reason == "NotCreated"]
    yield from _findings(leading)
    detailed, listed = list[_Replicas](), list[_Replicas]()
    for each in sorted(found.values(), key=lambda each: not each.first.cause):
        is_detailed = each.first.ranking or each.first.fixes is not None
        (detailed if is_detailed else listed).append(each)
    show = _brief_article if brief else article
    yield from (show(*each) for each in detailed if each.first.cause)
    yield from _findings([each for each in answers.findings if each.severity == "error"])
    yield from (show(*each) for each in detailed if not each.first.cause)
    yield from _findings(
        [f for f in answers.findings if f.severity != "error" and f not in leading]
    )
    if listed:
        title = "Other pods without a node" if detailed else "Pods without a node"
        yield b.Section(title, _one_line_each(listed), "each judged alone; name one for more")
    if answers.unplaced and any(not each.first.running_on for each in found.values()):
        others = counted(answers.unplaced, "other pod")
        text = f"This leaves out {others} still to be placed. With --simulate they take their room."
        yield b.Section("Worth knowing", [b.Paragraph(text)])
    yield from launched_section(answers.launched)
    if plan:
        yield b.Plan("Bay plan", plan)


def article(answer: Explanation, replicas: Sequence[str] = (), waiting: int = 1) -> b.Article:
    """`waiting` counts the workload's Pending pods, if `replicas` does not name the others."""
    return _article(answer, 0, _reasons(answer, replicas, waiting + len(replicas)))


def for_more(workload: str, articles: b.Blocks) -> b.Folded:
    """The page folds the articles. Text gives the command that prints the first."""
    command = f"bayplan explain --simulate {shlex.quote(workload)}"
    further = b.Paragraph(f"For more, with the same input: {command}")
    return b.Folded("All the reasons and fixes", chain(articles, [further]), command=command)


def _brief_article(answer: Explanation, replicas: Sequence[str]) -> b.Article:
    best = answer.fixes[:1] if answer.fixes and not answer.running_on else ()
    fixes = [b.List([b.Item(fix_line(fix), ">")]) for fix in best]
    return _article(answer, len(replicas), [*_autoscaler(answer), *fixes])


def _autoscaler(answer: Explanation) -> b.Blocks:
    if answer.autoscaler:
        yield b.Paragraph(b.Span(f"{answer.autoscaler}.", "good" if answer.launched else "caution"))


def _article(answer: Explanation, replicas: int, blocks: b.Blocks) -> b.Article:
    """If the first line would be too long, the cause's detail gets the second."""
    others, cause = f" (and {replicas:,} more)" * bool(replicas), answer.cause.rstrip(".")
    is_long = len(f"{answer.key}{others} {_verdict(answer, cause)}") > b.WIDTH
    if is_long and (parts := _DETAIL.fullmatch(cause)):
        cause, detail = parts[1], parts[2] or parts[3]
        blocks = chain([b.Paragraph(_sentence(detail))] if detail else [], blocks)
    verdict = b.judged(_verdict(answer, cause), answer.fits and not cause)
    return b.Article((b.strong(answer.key), others, " ", verdict), blocks)


def _findings(findings: Sequence[Finding]) -> b.Blocks:
    def line(finding: Finding) -> b.Article:
        text = finding.message.rstrip(".") + "."
        message = b.Span(text, "bad" if finding.severity == "error" else "caution")
        return b.Article((b.strong(finding.object), ": ", message), ())

    return b.shortened(findings, lambda listed: map(line, listed))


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
    changes = some(fix.changes) if fix.command and fix.changes[4:] else ", and ".join(fix.changes)
    where = fix.node or "the new node"
    if fix.feasible_count != 1:
        where = counted(fix.feasible_count, "node")
    fits, plan = f"{subject}fits on {where}", f" ({fix.command})" * bool(fix.command)
    return changes[0].upper() + changes[1:], ": ", b.Span(fits, "good"), b.Span(plan, "faint")


def _verdict(answer: Explanation, cause: str) -> str:
    """What follows the pod's name."""
    total, best = counted(answer.node_count, "node"), answer.best
    if answer.running_on:
        if cause:
            return f"has a node, {answer.running_on}, but is still Pending: {cause}."
        if answer.has_other_scheduler:
            return f"runs on {answer.running_on}. It is another scheduler's pod."
        if not answer.fits:
            return f"runs on {answer.running_on}, but no node would take it if it were placed anew."
    fits = f"fits on {answer.feasible_count:,} of {total}"
    if answer.running_on:
        return f"runs on {answer.running_on}. Placed anew, it {fits}."
    if not answer.fits:
        return f"is Pending{' until it preempts' * bool(answer.preemption)}: {cause}."
    if cause:
        return f"is Pending, though it {fits}: {cause}."
    if answer.gang:
        return (
            f"fits, with its gang. It would go to {'one of ' * bool(best[1:])}{some_names(best)}."
        )
    choice = f"one of {len(best):,} that tie: {some_names(best)}" if best[1:] else best[0]
    return f"{fits}. It would go to {choice}."


def _reasons(answer: Explanation, replicas: Sequence[str], waiting: int) -> b.Blocks:
    if answer.running_on and (answer.cause or answer.has_other_scheduler):
        if answer.cause:
            describe = f"kubectl describe pod -n {answer.namespace} {answer.name}"
            yield b.Paragraph(f"The scheduler has done its part. For the events: {describe}")
        if not answer.comparison or answer.comparison.node.name == answer.running_on:
            return
    yield from _autoscaler(answer)
    priority = f" and has priority {answer.priority:,}" if answer.priority else ""
    requests = f"It requests {amounts(answer.requests)}{priority}."
    if replicas:
        more = counted(len(replicas), "more replica")
        requests += f" The same goes for {more}: {some_names(replicas)}."
    yield b.Paragraph(requests)
    yield from (b.Paragraph(b.Span(_sentence(note), "caution")) for note in answer.notes)
    yield from _gang(answer)
    yield from _scores(answer)
    if answer.comparison:
        yield _comparison(answer.comparison, answer)
    is_told = answer.has_other_scheduler or (answer.fits and answer.comparison)
    if (answer.pod_blockers or answer.node_groups) and not is_told:
        yield b.Section("Ruled out" if answer.fits else "What is in the way", _blockers(answer))
    if answer.fixes:
        fixes = b.List((b.Item(fix_line(fix)) for fix in answer.fixes), numbered=True)
        aside = "any one; each was tried in the scheduler"
        if waiting > 1 and not answer.gang:
            aside += f", for 1 pod of {waiting:,}"
        yield b.Section("What would make it fit", [fixes], aside)
    if answer.fits or answer.pod_blockers:
        return
    if answer.node_count and not answer.fixes:
        none = b.Paragraph("None of the changes that bayplan tries is enough.")
        yield b.Section("What would make it fit", [none])
    if answer.preemption:
        where = "" if answer.gang else f" from {answer.preemption.node}"
        yield b.Section("Preemption would make room", _preemption(answer.preemption, where))
    elif why := answer.no_preemption_reason:
        yield b.Section("Preemption would not help", [b.Paragraph(_sentence(why))])


def _gang(answer: Explanation) -> b.Blocks:
    if (gang := answer.gang) is None:
        return
    title, level = f"{gang.name} needs {counted(gang.needed, 'more pod')}", "/".join(gang.topology)
    parts: list[b.Block] = []
    if gang.domains and not gang.fits:
        rows = [(name, f"{n:,}", f"{gang.needed - n:,}") for name, n in gang.domains.items()]
        parts.append(b.Table([level, ">has room for", ">lacks"], rows))
    if gang.nodes:
        where = f" in {level} {next(iter(gang.domains))}" if gang.fits and gang.domains else ""
        nodes = some_names([*dict.fromkeys(gang.nodes.values())])
        lead = "They" if gang.fits else "After preemption, they"
        parts.append(b.Paragraph(f"{lead} would go to {nodes}{where}."))
    if parts:
        yield b.Section(title, parts)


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


def _comparison(comparison: ScoreComparison, answer: Explanation) -> b.Section:
    node, winner = comparison.node, comparison.winner
    if node.blockers:
        items = [b.Item(blocker_line(each), "x") for each in node.blockers]
        return b.Section(f"{node.name} is ruled out", [b.List(items)])
    if not node.feasible:
        return b.Section(f"{node.name} was not tried, and no filter objects to it")
    if answer.feasible_count == 1 and winner == node.name:
        return b.Section(f"{winner} is the only node that fits")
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
            of = f"{free:,} of {counted(answer.node_count, 'node')}"
            yield b.Paragraph(f"Once that is solved, nothing else is in the way on {of}.")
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


def _preemption(preemption: Preemption, where: str) -> b.Blocks:
    low, high = min(levels := preemption.priorities.values() or [0]), max(levels)
    priority = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    victims = f"{counted(len(preemption.victims), 'pod')} of priority {priority}"
    names = some(preemption.victims, 4)
    yield b.Paragraph(
        b.with_all(f"It would evict {victims}{where}: {names}.", preemption.victims, names)
    )
    for budget in preemption.broken_budgets:
        yield b.Paragraph(b.Span(f"That breaks the PodDisruptionBudget {budget}.", "caution"))


def _one_line_each(cases: Iterable[_Replicas]) -> b.Blocks:
    """A controller's pods share a line if their outcome is the same, even on different nodes."""

    def outcome(answer: Explanation) -> str:
        if answer.fits:
            return f"fits on {counted(answer.feasible_count, 'node')}"
        return ("fits by preemption" if answer.preemption else answer.cause) or "does not fit"

    def item(line: _Replicas) -> b.Item:
        first, others = line
        verdict: b.Text = b.judged(outcome(first), first.fits)
        if first.message:
            verdict = b.Folded(verdict, [b.Paragraph(first.message)])
        replicas = b.Span(f" and {len(others):,} more" * bool(others), "faint")
        return b.Item((first.key, replicas, ": ", verdict), "-", under=list(_autoscaler(first)))

    def more(rest: Sequence[_Replicas]) -> str:
        pods = sum(1 + len(others) for _, others in rest)
        stuck = sum(1 + len(others) for first, others in rest if not first.fits)
        return f"{pods:,} more, of which {stuck:,} do not fit"

    merged: dict[Hashable, _Replicas] = {}
    for first, others in cases:
        fate = first.feasible_count, bool(first.preemption)
        if (key := (first.namespace, first.controller or first.name, fate)) in merged:
            merged[key].others.extend([first.name, *others])
        else:
            merged[key] = _Replicas(first, others)
    return b.shortened(list(merged.values()), b.list_of(item), 30, more)


def _sentence(note: str) -> str:
    return note[0].upper() + note[1:] + "." * (not note.endswith("."))
