"""The report of `simulate`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from bayplan._questions.bay_plan import BayPlan
from bayplan._questions.explain import Explanation, Fix, distinct_blockers
from bayplan._questions.results import PreemptedPod, Result
from bayplan._questions.simulate import Overview, PoolUse, WorkloadPods
from bayplan._wording import counted, some, some_names

from . import blocks as b
from .cost import counts_on, launched_section
from .explain import article, blocker_line, fix_line, for_more, group_blocker_lines
from .reasons import in_the_way, of_findings

_GROUPS = 4
_NAMED = 5
# These warnings leave pods uncounted or refused. Those about a missing class only blur a priority.
_NOT_SURE_TO_FIT = (
    "Invalid",
    "Uncounted",
    "Suspended",
    "Paused",
    "KubeletRejection",
    "Quota",
    "LimitRange",
)


def simulate_report(overview: Overview, plan: BayPlan | None) -> b.Blocks:
    result = overview.result
    yield b.Headline(_headline(result), result.fits)
    yield from (b.Paragraph(b.Span(caution, "caution")) for caution in _cautions(overview))
    if plan:
        yield b.Plan("Bay plan", plan)
    yield from in_the_way(of_findings(result.findings, "error"))
    stuck = [each for each in overview.workloads if each.pending]
    yield from _pending(stuck, overview.explanations)
    if result.preemptions:
        yield b.Section("Preemption", _preemptions(result.preemptions))
    if overview.workloads:
        table = b.table_of(("workload", ">placed", "where"), _workload_row)
        yield b.Section("", b.shortened(overview.workloads, table, more=_more_workloads))
    if overview.pools:
        yield b.Section("", _pools(overview.pools))
    yield from launched_section(result.launched)
    if stuck:
        yield for_more(stuck[0].name, _in_full(stuck, overview.explanations))


def _headline(result: Result) -> str:
    summary = result.summary
    total, nodes = summary.scheduled + summary.unschedulable, counted(summary.nodes, "node")
    stuck = {each.object for each in result.findings if each.severity == "error"}
    doubted = {each.object for each in result.findings if each.reason in _NOT_SURE_TO_FIT} - stuck
    if not total:
        text = f"No {'other ' * bool(stuck)}pod needs a node. The cluster has {nodes}."
    elif not summary.unschedulable:
        text = f"{counted(total, 'pod')} placed in a cluster of {nodes}."
        text = f"Everything fits: {text}" if result.fits and not doubted else text
    else:
        verb = "stays" if summary.unschedulable == 1 else "stay"
        text = (
            f"{summary.unschedulable:,} of {counted(total, 'pod')} {verb} Pending, "
            f"with {summary.scheduled:,} placed in a cluster of {nodes}."
        )
    if doubted:
        text = (
            f"{counted(len(doubted), 'workload')} cannot be vouched for: see the warnings. {text}"
        )
    if stuck:
        text = f"{counted(len(stuck), 'workload')} cannot run as asked. {text}"
    text += counts_on(result.launched)
    if summary.preempted:
        text += f" Preemption evicted {counted(summary.preempted, 'pod')}."
    return text


def _cautions(overview: Overview) -> Iterator[str]:
    result, before = overview.result, overview.pending_before
    if budgets := list({name: None for e in result.preemptions for name in e.broken_budgets}):
        yield f"Preemption broke {counted(len(budgets), 'PodDisruptionBudget')}: {some(budgets)}."
    if before and (before < result.summary.unschedulable or result.summary.scheduled):
        were = "was" if before == 1 else "were"
        yield f"{before:,} of the Pending pods {were} Pending in the cluster already."
    if lost := result.lost:
        yield f"Nothing brings back {counted(len(lost), 'pod')} of the removed nodes: {some(lost)}."


def _workload_row(workload: WorkloadPods) -> tuple[b.Text, ...]:
    placed, where = workload.by_node.total(), "".join(workload.by_node)
    if len(workload.by_node) > 1:
        zones = [f"{count:,} in {zone}" for zone, count in sorted(workload.by_zone.items()) if zone]
        where = counted(len(workload.by_node), "node") + (f"; {some(zones, 4)}" if zones else "")
    count = f"{placed:,} of {placed + len(workload.pending):,}"
    return workload.name, b.judged(count, not workload.pending), where


def _more_workloads(rest: Sequence[WorkloadPods]) -> str:
    stuck = sum(bool(each.pending) for each in rest)
    return f"{len(rest):,} more, {f'{stuck:,} with Pending pods' if stuck else 'all placed'}"


def _pools(pools: Sequence[PoolUse]) -> b.Blocks:
    """The columns are cpu, memory, and the two fullest of the other resources."""
    fullest: dict[str, float] = defaultdict(float)
    for pool in pools:
        for name in pool.shares.keys() - {"cpu", "memory"}:
            fullest[name] = max(fullest[name], pool.shares[name])
    others = sorted((n for n in fullest if fullest[n]), key=lambda n: (-fullest[n], n))[:2]

    def row(pool: PoolUse) -> tuple[b.Text, ...]:
        shares = map(pool.shares.get, ("cpu", "memory", *others))
        bars = ("" if share is None else b.Bar(share, f"{share:4.0%}") for share in shares)
        return pool.name or b.Span("(none)", "faint"), f"{pool.node_count:,}", *bars

    table = b.table_of(("pool", ">nodes", "cpu requested", "memory", *others), row)
    return b.shortened(pools, table, more=lambda rest: counted(len(rest), "smaller pool"))


def _preemptions(victims: Sequence[PreemptedPod]) -> b.Blocks:
    """One line for each preemptor and node. Those that broke a budget come first."""

    def item(gone: list[PreemptedPod]) -> b.Item:
        first, every = gone[0], [each.victim for each in gone]
        names = some_names(every)
        budgets = some(first.broken_budgets)
        broke = b.Span(budgets and f", which broke the budget {budgets}", "caution")
        line = f"{first.preemptor} evicted {names} from {first.node}", broke
        return b.Item(b.with_all(line, every, names), "-")

    together = defaultdict(list)
    for each in victims:
        together[each.preemptor, each.node].append(each)
    ordered = sorted(together.values(), key=lambda gone: not gone[0].broken_budgets)
    return b.shortened(ordered, b.list_of(item))


def _pending(stuck: Sequence[WorkloadPods], answers: Sequence[Explanation]) -> b.Blocks:
    """Workloads with the same blockers and the same first fix share a section."""
    alike: dict[tuple[tuple[str, ...], Fix | None], list[WorkloadPods]] = defaultdict(list)
    for workload, answer in zip(stuck, answers, strict=False):
        # A pod that passes the filters has failed later: at Reserve or Permit, say.
        lines = (workload.pending[0].message,) if answer.fits else _blockers(answer)
        lines += (answer.autoscaler,) if answer.autoscaler and not answer.fits else ()
        alike[lines, answer.fixes[0] if answer.fixes else None].append(workload)
    for (lines, fix), workloads in alike.items():
        items = [b.Item(line, "x") for line in lines]
        if fix:
            several = sum(len(each.pending) for each in workloads) > 1
            items.append(b.Item(fix_line(fix, "the next pod " * several), ">"))
        names = some([each.name for each in workloads], len(workloads))
        yield b.Section(f"Pending: {names}", [b.List(items)])
    if rest := stuck[len(answers) :]:
        yield b.Section(f"Also Pending: {some([each.name for each in rest], _NAMED)}")


def _in_full(stuck: Sequence[WorkloadPods], answers: Sequence[Explanation]) -> b.Blocks:
    for workload, answer in zip(stuck, answers, strict=False):
        if not answer.fits:
            yield article(answer, waiting=len(workload.pending))
    rows = ((f"{pod.namespace}/{pod.name}", pod.message) for each in stuck for pod in each.pending)
    yield b.Section("In kube-scheduler's words", [b.Table(("pod", "message"), rows)])


def _blockers(answer: Explanation) -> tuple[str, ...]:
    nodes = Counter[str]()
    for group in answer.node_groups:
        # If the pod does not ask for a node, what else is wrong with it can wait for `explain`.
        blockers = distinct_blockers(group)
        unwanted = [each for each in blockers if each.is_node_affinity]
        lines = (group_blocker_lines(each, group) for each in unwanted or blockers)
        nodes["; ".join(chain.from_iterable(lines))] += len(group.nodes)
    counts = list(nodes.items())
    if rest := sum(count for _, count in counts[_GROUPS:]):
        counts[_GROUPS:] = [("other reasons", rest)]
    return (
        *map(blocker_line, answer.pod_blockers),
        *(f"{counted(count, 'node')}: {why}" for why, count in counts),
    ) or ("there are no nodes",)
