"""The pages of `simulate` and `explain`."""

from collections.abc import Iterable, Iterator

from bayplan._offline.explain import Explanation
from bayplan._offline.results import Result
from bayplan._offline.scene import Scene
from bayplan._wording import counted, some

from .. import reasons
from ..digest import Digest
from ..reasons import Case
from .document import print_page
from .markup import Content, Markup, section, table, tag
from .plan import bay_plan

_EXPLAINED = 20


def print_simulation_page(scene: Scene, result: Result) -> None:
    digest = Digest(scene, result)
    sections = [
        tag("p", digest.headline, class_=f"headline {'good' if result.fits else 'bad'}"),
        *(tag("p", caution, class_="caution") for caution in digest.cautions),
        bay_plan(scene),
        pending_section(digest),
        _preemptions(digest),
        _workloads(digest),
        _pools(digest),
    ]
    print_page("simulate", sections, result.warnings)


def print_explanations_page(scene: Scene, answers: Iterable[Explanation]) -> None:
    cases = reasons.cases(answers)
    told = [_case(case) for case in cases if case.told]
    rest = reasons.in_short(case for case in cases if not case.told)
    rows = [(first.key, pods, outcome, first.message) for first, pods, outcome in rest]
    headings = ["first pod", ">pods", "verdict", "in kube-scheduler's words"]
    sections = [
        None if cases else tag("p", "No pod is Pending.", class_="headline good"),
        section("Why", told) if told else None,
        section("Each judged alone", table(headings, rows)) if rows else None,
        bay_plan(scene),
    ]
    print_page("explain", sections, scene.warnings)


def pending_section(digest: Digest) -> Markup | None:
    stuck = [row for row in digest.workloads if row.pending]
    if not stuck:
        return None
    told = []
    for row, answer in zip(stuck, digest.explain(stuck[:_EXPLAINED]), strict=False):
        if answer.fits:  # It failed after the filters: at reserve or permit, say.
            told.append(tag("article", tag("h3", answer.key), tag("p", row.pending[0][1])))
        else:
            told.append(_case(Case(answer, [])))
    rows = [(pod.key, message) for row in stuck for pod, message in row.pending]
    every = tag(
        "details",
        tag("summary", f"{counted(len(rows), 'Pending pod')}, in kube-scheduler's words"),
        table(["pod", "message"], rows),
    )
    return section("Pending", told, every)


def _case(case: Case) -> Markup:
    answer = case.answer
    verdict = tag("span", reasons.verdict(answer), class_="good" if answer.fits else "bad")
    return tag(
        "article",
        tag("h3", answer.key, " ", verdict),
        tag("p", reasons.asks(case), class_="faint"),
        (tag("p", reasons.sentence(note), class_="caution") for note in answer.notes),
        _scores(answer),
        _blockers(answer),
        _remedies(answer),
    )


def _scores(answer: Explanation) -> Iterator[Markup]:
    nodes, scores = reasons.score_rows(answer)
    if scores:
        rows: list[list[Content]] = [[plugin, *values] for plugin, values in scores]
        rows.append([tag("b", "total"), *(tag("b", node.total) for node in nodes)])
        yield table(["weighted score", *(f">{node.name}" for node in nodes)], rows)
    if answer.comparison:
        title, lines = reasons.contest(answer.comparison, answer)
        yield tag("h4", title)
        yield tag("ul", (tag("li", line) for line in lines))


def _blockers(answer: Explanation) -> Iterator[Markup]:
    def line(text: str, plugin: str) -> Markup:
        return tag("div", text, " ", tag("span", plugin, class_="faint"))

    rows: list[tuple[Content, ...]] = [
        (answer.node_count, "all", line(reasons.blocker_line(each), each.plugin))
        for each in answer.refusals
    ]
    for group in answer.groups:
        lines = [
            line(text, obstacle.plugin)
            for obstacle in group.obstacles
            for text in reasons.obstacle_lines(obstacle, group)
        ]
        rows.append((len(group.nodes), reasons.where(group).lstrip(": "), lines))
    if rows:
        yield table([">nodes", "which", "what is in the way"], rows)
    if free := reasons.unblocked(answer):
        yield tag("p", free)


def _remedies(answer: Explanation) -> Iterator[Markup]:
    if answer.fixes:
        lines = map(reasons.fix_line, answer.fixes)
        yield tag("h4", "What would make it fit")
        yield tag("ol", (tag("li", a, ": ", tag("span", b, class_="good")) for a, b in lines))
    if preemption := answer.preemption:
        broken = " ".join(reasons.broken(preemption.broken_budgets))
        yield tag("p", reasons.eviction(preemption), " ", tag("span", broken, class_="caution"))
    elif answer.no_preemption:
        yield tag("p", f"Preemption would not help: {answer.no_preemption}.", class_="faint")


def _preemptions(digest: Digest) -> Markup | None:
    rows = [
        (by, node, victims, tag("span", some(budgets), class_="caution"))
        for by, node, victims, budgets in digest.preemptions
    ]
    headings = ["pod", "on node", "evicted", "budgets broken"]
    return section("Preemption", table(headings, rows)) if rows else None


def _workloads(digest: Digest) -> Markup | None:
    rows = [
        (row.name, tag("span", row.placed, class_="bad" if row.pending else "good"), row.where)
        for row in digest.workloads
    ]
    return section("Workloads", table(["workload", ">placed", "where"], rows)) if rows else None


def _pools(digest: Digest) -> Markup | None:
    resources = digest.resources
    rows: list[list[Content]] = []
    for pool in digest.pools:
        shares = ("" if share is None else f"{share:.0%}" for share in map(pool.share, resources))
        rows.append([pool.name or "(none)", pool.nodes, *shares])
    headings = ["pool", ">nodes", *(f">{resource}" for resource in resources)]
    return section("Requested, by pool", table(headings, rows)) if rows else None
