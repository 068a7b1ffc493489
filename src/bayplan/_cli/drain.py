"""`bayplan drain`."""

from typing import Annotated

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import DEFAULTS, Offline, warn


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

    selection = NodeSelection(nodes, () if selector is None else [selector])
    scene = options.load()
    answer = check_drain(scene, selection)
    warn(answer.warnings)
    if options.output == "json":
        from bayplan._report.as_json import print_json

        print_json(answer)
    elif options.output == "html":
        from bayplan._questions.bay_plan import bay_plan
        from bayplan._report.drain import print_html

        print_html(answer, bay_plan(scene))
    else:
        from bayplan._report.drain import print_text

        print_text(answer)
    return int(not answer.safe)
