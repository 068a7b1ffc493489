"""`bayplan explain`."""

from typing import Annotated

from cyclopts import Parameter

from .options import DEFAULTS, Offline, warn

# How many different pods get reasons and fixes when none is named. JSON has them for all.
_IN_FULL = {"text": 5, "html": 20, "json": None}


def explain(
    *pods: str,
    node: Annotated[str | None, Parameter(metavar="NAME")] = None,
    simulate: Annotated[bool, Parameter(negative="", show_default=False)] = False,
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
    """
    from bayplan._questions.explain.question import Explanations

    scene = options.load()
    answers = Explanations(
        scene, pods, node=node, simulate=simulate, brief=_IN_FULL[options.output]
    )
    warn(answers.warnings)
    if options.output == "json":
        from bayplan._report.as_json import print_json_items

        print_json_items("pods", answers, warnings=answers.warnings)
    elif options.output == "html":
        from bayplan._questions.bay_plan import bay_plan
        from bayplan._report.page.explain import print_html

        print_html(list(answers), bay_plan(scene), answers.warnings)
    else:
        from bayplan._report.explain import print_text

        print_text(answers)
    return int(not answers.fits)
