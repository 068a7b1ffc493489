"""`bayplan outage`."""

from typing import Annotated

from cyclopts import Parameter

from .options import DEFAULTS, Offline
from .output import show


def outage(
    *,
    each: Annotated[str, Parameter(metavar="node|zone|LABEL", show_default=True)] = "node",
    options: Offline = DEFAULTS,
) -> int:
    """Lose each node or zone in turn, without a drain, and count the replicas that survive.

    For example:
      bayplan outage --each zone
      bayplan outage --each example.com/rack --hpa max

    The exit status is 1 if a replica would not come back.

    Parameters
    ----------
    each
        What fails at one time: a node, a zone, or the nodes with the same value of a label.
    """
    from bayplan._questions.outage import lose_each
    from bayplan._report.outage import outage_report

    world = options.load()
    answer = lose_each(world, each)
    show(options, "outage", answer, lambda: outage_report(answer, options.bay_plan(world)))
    return int(not answer.ok)
