"""`bayplan drain`."""

from typing import Annotated

from cyclopts import Parameter, validators

from bayplan._errors import InputError

from .options import PLANNING_DEFAULTS, Planning


def drain(
    *nodes: str,
    selector: Annotated[str | None, Parameter(alias="-l", metavar="SELECTOR")] = None,
    batch: Annotated[int | None, Parameter(metavar="N", validator=validators.Number(gte=1))] = None,
    surge: Annotated[int | None, Parameter(metavar="N", validator=validators.Number(gte=0))] = None,
    options: Planning = PLANNING_DEFAULTS,
) -> int:
    """Say whether all that runs on some nodes can move elsewhere. Nothing is drained.

    Parameters
    ----------
    nodes
        The nodes to drain, together.
    selector
        Pick the nodes by label instead, as in pool=old.
    batch
        Replace the nodes with like ones, this many at a time.
    surge
        With --batch, how many new nodes come before the first drain. By default, the fewest.
    """
    if bool(nodes) == (selector is not None):
        raise InputError("either name the nodes to drain, or pick them with -l SELECTOR")
    if surge is not None and batch is None:
        raise InputError("--surge needs --batch; to drain once after adding nodes, use --add-nodes")
    from bayplan._questions.drain import check_drain
    from bayplan._questions.drain.rolling import check_rolling_drain
    from bayplan._questions.node_selection import NodeSelection
    from bayplan._questions.steps import DrainNodes
    from bayplan._report.drain import drain_report, rolling_report

    selection = NodeSelection(nodes, () if selector is None else [selector])
    world = options.load()
    if batch is not None:
        rolling, after = check_rolling_drain(world, selection, batch, surge)
        options.show_plan(
            "drain",
            rolling,
            lambda: rolling_report(rolling, options.plan(world), options.plan(after)),
            rolling.steps if rolling.safe else None,
        )
        return int(not rolling.safe)
    answer = check_drain(world, selection)
    options.show_plan(
        "drain",
        answer,
        lambda: drain_report(answer, options.plan(world)),
        [DrainNodes(answer.nodes, answer.deletes_empty_dirs)] if answer.safe else None,
    )
    return int(not answer.safe)
