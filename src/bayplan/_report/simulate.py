"""`simulate` in the terminal."""

from collections import Counter, defaultdict
from itertools import chain

from rich.console import Console

from bayplan._questions import simulate
from bayplan._questions.explain import Explanation, Fix, distinct_blockers
from bayplan._wording import counted, some

from . import sentences
from .overview import Overview, placed, where
from .terminal import BAD, CAUTION, FAINT, GOOD, NAME, Rows, bar, console, heading, item, say, text

_ROWS = 25
_BAR = 10
_GROUPS = 4
_EXPLAINED = 5


def print_text(record: simulate.Overview) -> None:
    out, overview = console(), Overview(record)
    say(out, (overview.headline, f"{NAME} {GOOD if record.result.fits else BAD}"))
    for caution in overview.cautions:
        say(out, (caution, CAUTION))
    _workloads(out, overview)
    _pools(out, overview)
    _preemptions(out, overview)
    _pending(out, overview)


def _workloads(out: Console, overview: Overview) -> None:
    if not overview.workloads:
        return
    rows = Rows("workload", ">placed", "where")
    for row in overview.workloads[:_ROWS]:
        rows.add(row.name, (placed(row), BAD if row.pending else GOOD), where(row))
    out.print()
    rows.print(out)
    if rest := overview.workloads[_ROWS:]:
        stuck = sum(bool(row.pending) for row in rest)
        state = f"{stuck:,} with Pending pods" if stuck else "all placed"
        say(out, (f"and {len(rest):,} more, {state}", FAINT), indent=2)


def _pools(out: Console, overview: Overview) -> None:
    if not overview.pools:
        return
    resources = overview.resources
    rows = Rows("pool", ">nodes", f"{resources[0]} requested", *resources[1:])
    # A bar that wraps is noise, so bars take only what the other columns leave.
    names = max(len(pool.name) for pool in overview.pools[:_ROWS])
    spare = (out.width - max(names, 6) - 9) // len(resources) - 7
    width = min(spare, _BAR) if spare >= _BAR // 2 else 0
    for pool in overview.pools[:_ROWS]:
        shares = map(pool.shares.get, resources)
        cells = ("" if each is None else text(bar(each, width), f" {each:4.0%}") for each in shares)
        rows.add(pool.name or ("(none)", FAINT), pool.node_count, *cells)
    out.print()
    rows.print(out)
    if rest := overview.pools[_ROWS:]:
        say(out, (f"and {len(rest):,} smaller pools", FAINT), indent=2)


def _preemptions(out: Console, overview: Overview) -> None:
    if not (preemptions := overview.preemptions):
        return
    heading(out, "Preemption")
    for by, node, victims, budgets in preemptions[:_ROWS]:
        broke = f", which broke the budget {some(budgets)}" if budgets else ""
        item(out, "-", f"{by} evicted {victims} from {node}", (broke, CAUTION))
    if rest := preemptions[_ROWS:]:
        say(out, (f"and {len(rest):,} more", FAINT), indent=2)


def _pending(out: Console, overview: Overview) -> None:
    """Workloads with the same blockers and fix share a paragraph."""
    stuck = [row for row in overview.workloads if row.pending]
    stories: dict[tuple[tuple[str, ...], Fix | None], list[simulate.WorkloadPods]] = defaultdict(
        list
    )
    for row, answer in zip(stuck, overview.record.explanations, strict=False):
        # A pod that passes the filters has failed later: at reserve or permit, say.
        lines = [row.pending[0].message] if answer.fits else _blockers(answer)
        stories[tuple(lines), answer.fixes[0] if answer.fixes else None].append(row)
    for (story, fix), rows in stories.items():
        heading(out, f"Pending: {some([row.name for row in rows], _EXPLAINED)}")
        for line in story:
            item(out, ("x", BAD), line)
        if fix:
            changes, outcome = sentences.fix_line(fix)
            several = sum(len(row.pending) for row in rows) > 1
            item(out, (">", GOOD), changes, ": ", ("the next pod " * several + outcome, GOOD))
    if rest := stuck[_EXPLAINED:]:
        heading(out, f"Also Pending: {some([row.name for row in rest], _EXPLAINED)}")
    if stuck:
        out.print()
        say(out, ("For more, with the same input:", FAINT))
        out.print(text((f"  bayplan explain --simulate {stuck[0].name}", FAINT)), soft_wrap=True)


def _blockers(answer: Explanation) -> list[str]:
    nodes = Counter[str]()
    for group in answer.node_groups:
        # What else is wrong with a node that the pod does not want can wait for `explain`.
        blockers = distinct_blockers(group)
        told = [each for each in blockers if each.is_node_affinity]
        lines = (sentences.group_blocker_lines(each, group) for each in told or blockers)
        nodes["; ".join(chain.from_iterable(lines))] += len(group.nodes)
    counts = list(nodes.items())
    if rest := sum(count for _, count in counts[_GROUPS:]):
        counts[_GROUPS:] = [("other reasons", rest)]
    return [
        *map(sentences.blocker_line, answer.pod_blockers),
        *(f"{counted(count, 'node')}: {why}" for why, count in counts),
    ] or ["there are no nodes"]
