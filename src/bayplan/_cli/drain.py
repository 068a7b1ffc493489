"""`bayplan drain`."""

from typing import Annotated

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import DEFAULTS, Offline


def drain(
    *nodes: str,
    selector: Annotated[str | None, Parameter(alias="-l", metavar="SELECTOR")] = None,
    options: Offline = DEFAULTS,
) -> int:
    """Say whether all that runs on some nodes can move elsewhere. Nothing is drained.

    Parameters
    ----------
    nodes
        The nodes to drain, together.
    selector
        Pick the nodes by label instead, as in pool=old.
    """
    if bool(nodes) == (selector is not None):
        raise InputError("either name the nodes to drain, or pick them with -l SELECTOR")
    from bayplan._questions.drain import check_drain
    from bayplan._questions.node_selection import NodeSelection
    from bayplan._report.drain import drain_report

    selection = NodeSelection(nodes, () if selector is None else [selector])
    world = options.load()
    answer = check_drain(world, selection)
    options.show("drain", answer, lambda: drain_report(answer, options.plan(world)))
    return int(not answer.safe)
