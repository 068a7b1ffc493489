"""An explanation in sentences. The terminal and the page both use these."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bayplan._objects.quantity import spelt
from bayplan._questions.explain import (
    Blocker,
    Comparison,
    Explanation,
    Fix,
    GroupBlocker,
    NodeGroup,
    NodeVerdict,
    Preemption,
)
from bayplan._wording import counted, some

GROUPS_SHOWN = 5
_LONGEST_NAMES = 60


class Case(NamedTuple):
    """A pod, and the names of the replicas that fare the same."""

    answer: Explanation
    replicas: list[str]

    @property
    def has_reasons(self) -> bool:
        return bool(self.answer.ranking) or self.answer.fixes is not None


def cases(answers: Iterable[Explanation]) -> list[Case]:
    """Those that do not fit come first."""
    found: dict[str, Case] = {}
    for answer in answers:
        if answer.same_as in found:
            found[answer.same_as].replicas.append(answer.name)
        else:
            found[answer.key] = Case(answer, [])
    return sorted(found.values(), key=lambda case: case.answer.fits)


class ShortLine(NamedTuple):
    first: Explanation
    pods: int
    outcome: str


def short_lines(cases: Iterable[Case]) -> list[ShortLine]:
    """A controller's pods share a line if they fare alike, even on different nodes."""
    lines: dict[tuple[str, str, str], ShortLine] = {}
    for answer, replicas in cases:
        outcome = "fits by preemption" if answer.preemption else "does not fit"
        if answer.fits:
            outcome = f"fits on {counted(answer.feasible_count, 'node')}"
        key = answer.namespace, answer.controller or answer.name, outcome
        first, pods, _ = lines.get(key) or (answer, 0, "")
        lines[key] = ShortLine(first, pods + 1 + len(replicas), outcome)
    return list(lines.values())


def verdict(answer: Explanation) -> str:
    """What follows the pod's name."""
    total = counted(answer.node_count, "node")
    if answer.fits:
        fits = f"fits on {answer.feasible_count:,} of {total}"
        if answer.running_on:
            return f"runs on {answer.running_on}. Placed anew, it {fits}."
        return f"{fits}. {choice(answer)}"
    if answer.running_on:
        return f"runs on {answer.running_on}, but no node would take it if it were placed anew."
    if not answer.node_count:
        return "is Pending: there are no nodes."
    if answer.pod_blockers:
        return "is Pending, whatever the node."
    nowhere = f"fits on none of {total}" if answer.node_count > 1 else "does not fit the only node"
    return f"is Pending: it {nowhere}{', unless it preempts' * bool(answer.preemption)}."


def choice(answer: Explanation) -> str:
    if len(answer.best) == 1:
        return f"It would go to {answer.best[0]}."
    return f"It would go to one of {len(answer.best):,} that tie: {names(answer.best)}."


def request_line(case: Case) -> str:
    answer = case.answer
    priority = f" and has priority {answer.priority:,}" if answer.priority else ""
    text = f"It requests {amounts(answer.requests) or 'nothing'}{priority}."
    if case.replicas:
        more = counted(len(case.replicas), "more replica")
        return f"{text} The same goes for {more}: {names(case.replicas)}."
    return text


def amounts(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{spelt(resource, size)} {resource}" for resource, size in sizes.items())


def names(every: tuple[str, ...] | list[str]) -> str:
    return some(every, 3 if sum(map(len, every[:3])) < _LONGEST_NAMES else 1)


def where(group: NodeGroup) -> str:
    shared = [
        f"{what} {name}" for what, name in (("pool", group.pool), ("zone", group.zone)) if name
    ]
    return f"{' in ' * bool(shared)}{', '.join(shared)}: {names(group.nodes)}"


def group_blocker_lines(blocker: GroupBlocker, group: NodeGroup) -> list[str]:
    """Room is told for the node that has most, and anything else for each kind of node."""
    reason = plain(blocker.reason)
    if len(blocker.nodes_by_detail) == 1:
        return [blocker.detail or reason]
    if blocker.nodes_by_detail and not blocker.is_lack_of_room:
        commonest = Counter(blocker.nodes_by_detail).most_common()
        return [f"{detail or reason} ({counted(count, 'node')})" for detail, count in commonest]
    which = "the closest is" if blocker.is_lack_of_room else "for example on"
    return [f"{blocker.detail or reason} ({which} {group.nodes[0]})"]


def blocker_line(blocker: Blocker) -> str:
    return blocker.detail or plain(blocker.reason)


def plain(reason: str) -> str:
    return reason.removeprefix("node(s) ").replace("(s)", "s")


def reason_counts(groups: Iterable[NodeGroup]) -> str:
    """How many of some groups' nodes each reason holds for."""
    counts = Counter[str]()
    for group in groups:
        for blocker in group.blockers:
            counts[plain(blocker.reason)] += len(group.nodes)
    return "; ".join(f"{reason} ({count:,})" for reason, count in counts.most_common())


def unblocked(answer: Explanation) -> str:
    """For a pod that is held back as a whole."""
    free = answer.node_count - sum(len(group.nodes) for group in answer.node_groups)
    if not (
        free and all(refusal.plugin for refusal in answer.pod_blockers) and answer.pod_blockers
    ):
        return ""
    return f"No other plugin objects to {counted(free, 'node')}."


def fix_line(fix: Fix) -> tuple[str, str]:
    """The changes, and what comes of them."""
    changes = ", and ".join(fix.changes)
    outcome = counted(fix.feasible_count, "node")
    if fix.feasible_count == 1:
        outcome = fix.node or "the new node"
    return changes[0].upper() + changes[1:], f"fits on {outcome}"


def eviction(preemption: Preemption) -> str:
    low, high = min(levels := preemption.priorities.values() or [0]), max(levels)
    priority = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    victims = f"{counted(len(preemption.victims), 'pod')} of priority {priority}"
    return f"It would evict {victims} from {preemption.node}: {some(preemption.victims, 4)}."


def broken(budgets: Iterable[str]) -> list[str]:
    return [f"That breaks the PodDisruptionBudget {budget}." for budget in budgets]


def score_rows(answer: Explanation) -> tuple[list[NodeVerdict], list[tuple[str, list[int]]]]:
    """The nodes to show, and a row of scores for each plugin that gave any."""
    nodes = list(answer.ranking)
    other = answer.comparison.node if answer.comparison else None
    if other and other.feasible and all(other.name != node.name for node in nodes):
        nodes = [*nodes[:2], other]
    plugins = nodes[0].scores if nodes else {}
    rows = [(plugin, [node.scores[plugin] for node in nodes]) for plugin in plugins]
    return nodes, [row for row in rows if any(row[1])]


def comparison_lines(comparison: Comparison, answer: Explanation) -> tuple[str, list[str]]:
    """How one node fares, and the reasons."""
    node, winner = comparison.node, comparison.winner
    if node.blockers:
        return f"{node.name} is ruled out", [blocker_line(each) for each in node.blockers]
    if not node.feasible:
        return f"{node.name} was not tried, and no filter objects to it", []
    if winner == node.name:
        ties = len(answer.best) - 1
        return f"{winner} wins{f', level with {ties:,} more' * bool(ties)}", []
    lead = sum(each.lead for each in comparison.differences)
    lines = [
        f"{each.lead:+} {each.plugin}{': ' * bool(each.detail)}{each.detail}"
        for each in comparison.differences
    ]
    return f"{winner} beats {node.name} by {counted(lead, 'point')}", lines


def sentence(note: str) -> str:
    return note[0].upper() + note[1:] + "." * (not note.endswith("."))
