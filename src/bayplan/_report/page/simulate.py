"""`simulate` as a page."""

from bayplan._questions import simulate
from bayplan._questions.bay_plan import BayPlan
from bayplan._wording import counted, some

from ..overview import Overview, placed, where
from ..sentences import Case
from .document import print_page
from .explain import article
from .markup import Content, Markup, section, table, tag
from .plan import bay_plan


def print_html(record: simulate.Overview, plan: BayPlan) -> None:
    overview = Overview(record)
    sections = [
        tag("p", overview.headline, class_=f"headline {'good' if record.result.fits else 'bad'}"),
        *(tag("p", caution, class_="caution") for caution in overview.cautions),
        bay_plan(plan),
        _pending(overview),
        _preemptions(overview),
        _workloads(overview),
        _pools(overview),
    ]
    print_page("simulate", sections, record.result.warnings)


def _pending(overview: Overview) -> Markup | None:
    stuck = [row for row in overview.workloads if row.pending]
    if not stuck:
        return None
    told = []
    for row, answer in zip(stuck, overview.record.explanations, strict=False):
        if answer.fits:  # It failed after the filters: at reserve or permit, say.
            told.append(tag("article", tag("h3", answer.key), tag("p", row.pending[0].message)))
        else:
            told.append(article(Case(answer, [])))
    rows = [(f"{p.namespace}/{p.name}", p.message) for row in stuck for p in row.pending]
    every = tag(
        "details",
        tag("summary", f"{counted(len(rows), 'Pending pod')}, in kube-scheduler's words"),
        table(["pod", "message"], rows),
    )
    return section("Pending", told, every)


def _preemptions(overview: Overview) -> Markup | None:
    rows = [
        (by, node, victims, tag("span", some(budgets), class_="caution"))
        for by, node, victims, budgets in overview.preemptions
    ]
    headings = ["pod", "on node", "evicted", "budgets broken"]
    return section("Preemption", table(headings, rows)) if rows else None


def _workloads(overview: Overview) -> Markup | None:
    rows = [
        (row.name, tag("span", placed(row), class_="bad" if row.pending else "good"), where(row))
        for row in overview.workloads
    ]
    return section("Workloads", table(["workload", ">placed", "where"], rows)) if rows else None


def _pools(overview: Overview) -> Markup | None:
    resources = overview.resources
    rows: list[list[Content]] = []
    for pool in overview.pools:
        shares = (
            "" if share is None else f"{share:.0%}" for share in map(pool.shares.get, resources)
        )
        rows.append([pool.name or "(none)", pool.node_count, *shares])
    headings = ["pool", ">nodes", *(f">{resource}" for resource in resources)]
    return section("Requested, by pool", table(headings, rows)) if rows else None
