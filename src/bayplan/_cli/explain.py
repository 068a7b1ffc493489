"""`bayplan explain`."""

from typing import Annotated

from cyclopts import Parameter

from .options import DEFAULTS, Offline


def explain(
    *pods: str,
    node: Annotated[str | None, Parameter(metavar="NAME")] = None,
    simulate: Annotated[bool, Parameter(negative="", show_default=False)] = False,
    brief: Annotated[bool, Parameter(negative="", show_default=False)] = False,
    options: Offline = DEFAULTS,
) -> int:
    """Say why a pod is Pending, or where it would go and why.

    Parameters
    ----------
    pods
        Pods or workloads: web-0, shop/web-0, deploy/web. By default, all namespaces' pending pods.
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
    options.show(
        "explain", answers, lambda: explain_report(answers, options.plan(world), brief=brief)
    )
    return int(not answers.fits)
