"""`explain` as a page."""

from collections.abc import Iterable, Iterator

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.explain import Explanation, distinct_blockers

from .. import sentences
from ..sentences import Case
from .document import print_page
from .markup import Content, Markup, section, table, tag
from .plan import bay_plan


def print_html(answers: Iterable[Explanation], plan: BayPlan, warnings: tuple[str, ...]) -> None:
    cases = sentences.cases(answers)
    told = [article(case) for case in cases if case.has_reasons]
    rest = sentences.short_lines(case for case in cases if not case.has_reasons)
    rows = [(first.key, pods, outcome, first.message) for first, pods, outcome in rest]
    headings = ["first pod", ">pods", "verdict", "in kube-scheduler's words"]
    sections = [
        None if cases else tag("p", "No pod is Pending.", class_="headline good"),
        section("Why", told) if told else None,
        section("Each judged alone", table(headings, rows)) if rows else None,
        bay_plan(plan),
    ]
    print_page("explain", sections, warnings)


def article(case: Case) -> Markup:
    answer = case.answer
    verdict = tag("span", sentences.verdict(answer), class_="good" if answer.fits else "bad")
    return tag(
        "article",
        tag("h3", answer.key, " ", verdict),
        tag("p", sentences.request_line(case), class_="faint"),
        (tag("p", sentences.sentence(note), class_="caution") for note in answer.notes),
        _scores(answer),
        _blockers(answer),
        _remedies(answer),
    )


def _scores(answer: Explanation) -> Iterator[Markup]:
    nodes, scores = sentences.score_rows(answer)
    if scores:
        rows: list[list[Content]] = [[plugin, *values] for plugin, values in scores]
        rows.append([tag("b", "total"), *(tag("b", node.total) for node in nodes)])
        yield table(["weighted score", *(f">{node.name}" for node in nodes)], rows)
    if answer.comparison:
        title, lines = sentences.comparison_lines(answer.comparison, answer)
        yield tag("h4", title)
        yield tag("ul", (tag("li", line) for line in lines))


def _blockers(answer: Explanation) -> Iterator[Markup]:
    def line(text: str, plugin: str) -> Markup:
        return tag("div", text, " ", tag("span", plugin, class_="faint"))

    rows: list[tuple[Content, ...]] = [
        (answer.node_count, "all", line(sentences.blocker_line(each), each.plugin))
        for each in answer.pod_blockers
    ]
    for group in answer.node_groups:
        lines = [
            line(text, blocker.plugin)
            for blocker in distinct_blockers(group)
            for text in sentences.group_blocker_lines(blocker, group)
        ]
        rows.append((len(group.nodes), sentences.where(group).lstrip(": "), lines))
    if rows:
        yield table([">nodes", "which", "what is in the way"], rows)
    if free := sentences.unblocked(answer):
        yield tag("p", free)


def _remedies(answer: Explanation) -> Iterator[Markup]:
    if answer.fixes:
        lines = map(sentences.fix_line, answer.fixes)
        yield tag("h4", "What would make it fit")
        yield tag("ol", (tag("li", a, ": ", tag("span", b, class_="good")) for a, b in lines))
    if preemption := answer.preemption:
        broken = " ".join(sentences.broken(preemption.broken_budgets))
        yield tag("p", sentences.eviction(preemption), " ", tag("span", broken, class_="caution"))
    elif answer.no_preemption_reason and not answer.pod_blockers:
        yield tag("p", f"Preemption would not help: {answer.no_preemption_reason}.", class_="faint")
