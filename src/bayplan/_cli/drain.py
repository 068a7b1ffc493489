"""`bayplan drain`."""

from typing import Annotated

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import PLANNING_DEFAULTS, Planning, Selector, at_least
from .output import show_plan


def drain(
    *nodes: Annotated[str, Parameter(name="NODE")],
    selector: Selector = None,
    batch: Annotated[int | None, Parameter(metavar="N")] = None,
    surge: Annotated[int | None, Parameter(metavar="N")] = None,
    options: Planning = PLANNING_DEFAULTS,
) -> int:
    """Say whether all that runs on some nodes can move elsewhere. Nothing is changed.

    For example:
      bayplan drain node-7 node-8
      bayplan drain -l pool=old --batch 3 -o script > replace.sh

    The exit status is 1 if the drain is not safe.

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
    at_least(1, "--batch", batch)
    at_least(0, "--surge", surge)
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
        show_plan(
            options,
            "drain",
            rolling,
            lambda: rolling_report(rolling, options.bay_plan(world), options.bay_plan(after)),
            rolling.steps if rolling.safe else None,
        )
        return int(not rolling.safe)
    answer = check_drain(world, selection)
    show_plan(
        options,
        "drain",
        answer,
        lambda: drain_report(answer, options.bay_plan(world)),
        [DrainNodes(answer.nodes, answer.deletes_empty_dirs)] if answer.safe else None,
    )
    return int(not answer.safe)
