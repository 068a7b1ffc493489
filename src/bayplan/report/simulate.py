"""`simulate` in the terminal."""

from rich.console import Console

from bayplan.offline.explain import Explanation
from bayplan.offline.results import Result
from bayplan.offline.scene import Scene
from bayplan.wording import counted, some

from . import reasons
from .digest import Digest
from .terminal import BAD, CAUTION, FAINT, GOOD, NAME, Rows, bar, console, heading, item, say, text

_ROWS = 25
_GROUPS = 3
_EXPLAINED = 5


def print_simulation(scene: Scene, result: Result) -> None:
    out, digest = console(), Digest(scene, result)
    say(out, (digest.headline, f"{NAME} {GOOD if result.fits else BAD}"))
    for caution in digest.cautions:
        say(out, (caution, CAUTION))
    _workloads(out, digest)
    _pools(out, digest)
    _preemptions(out, digest)
    _pending(out, digest)


def _workloads(out: Console, digest: Digest) -> None:
    if not digest.workloads:
        return
    rows = Rows("workload", ">placed", "where")
    for row in digest.workloads[:_ROWS]:
        rows.add(row.name, (row.placed, BAD if row.pending else GOOD), row.where)
    out.print()
    rows.print(out)
    if rest := digest.workloads[_ROWS:]:
        stuck = sum(bool(row.pending) for row in rest)
        state = f"{stuck:,} with Pending pods" if stuck else "all placed"
        say(out, (f"and {len(rest):,} more, {state}", FAINT), indent=2)


def _pools(out: Console, digest: Digest) -> None:
    if not digest.pools:
        return
    resources = digest.resources
    rows = Rows("pool", ">nodes", *(f"{resources[0]} requested", *resources[1:]))
    for pool in digest.pools[:_ROWS]:
        shares = map(pool.share, resources)
        cells = ("" if share is None else text(bar(share), f" {share:4.0%}") for share in shares)
        rows.add(pool.name or ("(none)", FAINT), pool.nodes, *cells)
    out.print()
    rows.print(out)
    if rest := digest.pools[_ROWS:]:
        say(out, (f"and {len(rest):,} smaller pools", FAINT), indent=2)


def _preemptions(out: Console, digest: Digest) -> None:
    if not (preemptions := digest.preemptions):
        return
    heading(out, "Preemption")
    for by, node, victims, budgets in preemptions[:_ROWS]:
        broke = f", which broke the budget {some(budgets)}" if budgets else ""
        item(out, "-", f"{by} evicted {victims} from {node}", (broke, CAUTION))
    if rest := preemptions[_ROWS:]:
        say(out, (f"and {len(rest):,} more", FAINT), indent=2)


def _pending(out: Console, digest: Digest) -> None:
    stuck = [row for row in digest.workloads if row.pending]
    for row, answer in zip(stuck, digest.explain(stuck[:_EXPLAINED]), strict=False):
        which = f"1 of its {len(row.pending):,} Pending pods: " if len(row.pending) > 1 else ""
        heading(
            out, f"Why {row.name} is Pending", "" if row.name == answer.key else which + answer.name
        )
        if answer.fits:  # It failed after the filters: at reserve or permit, say.
            item(out, ("x", BAD), row.pending[0][1])
        else:
            _blockers(out, answer)
    if stuck:
        out.print()
        first = stuck[0].name
        say(out, (f"For more, give the same input to: bayplan explain --simulate {first}", FAINT))


def _blockers(out: Console, answer: Explanation) -> None:
    if not answer.node_count:
        item(out, ("x", BAD), "there are no nodes")
    for refusal in answer.refusals:
        item(out, ("x", BAD), reasons.blocker_line(refusal))
    for group in answer.groups[:_GROUPS]:
        lines = [line for each in group.obstacles for line in reasons.obstacle_lines(each, group)]
        item(out, ("x", BAD), (counted(len(group.nodes), "node"), NAME), ": ", "; ".join(lines))
    if rest := answer.groups[_GROUPS:]:
        nodes = counted(sum(len(group.nodes) for group in rest), "more node")
        item(out, ("x", BAD), (nodes, NAME), ": ", reasons.tally(rest))
    for fix in (answer.fixes or ())[:1]:
        changes, outcome = reasons.fix_line(fix)
        item(out, (">", GOOD), changes, ": ", (outcome, GOOD))
