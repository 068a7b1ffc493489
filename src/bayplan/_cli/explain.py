"""`bayplan explain`."""

from typing import Annotated

from cyclopts import Parameter

from .options import DEFAULTS, Offline
from .output import show


def explain(
    *pods: Annotated[str, Parameter(name="POD_OR_WORKLOAD")],
    node: Annotated[str | None, Parameter(metavar="NAME")] = None,
    simulate: bool = False,
    brief: bool = False,
    options: Offline = DEFAULTS,
) -> int:
    """Say why a pod is Pending and what would make it fit, or where it would go and why.

    For example:
      bayplan explain web-0 -n shop
      bayplan explain deploy/web --node node-7

    The exit status is 1 if a pod does not fit without preemption, or is missing.

    Parameters
    ----------
    pods
        As in web-0, shop/web-0 or deploy/web. By default, all namespaces' Pending pods.
    node
        Say why the pod does not go to this node.
    simulate
        First place all the pods that fit, as simulate does.
    brief
        Give only the cause and the best fix.
    """
    from bayplan._questions.consolidate.as_a_fix import RoomFixes
    from bayplan._questions.explain.question import Explanations
    from bayplan._report.explain import explain_report

    world = options.load()
    in_full = None if options.output == "json" else options.explained
    answers = Explanations(
        world, pods, node=node, simulate=simulate, brief=in_full, more_fixes=RoomFixes(world)
    )
    show(
        options,
        "explain",
        answers,
        lambda: explain_report(answers, options.bay_plan(world), brief=brief),
    )
    return int(not answers.fits)
