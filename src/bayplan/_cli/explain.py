"""`bayplan explain`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from .options import DEFAULTS, Offline, warn

if TYPE_CHECKING:
    from bayplan._questions.explain import Explanation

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
    scene = options.load()
    if simulate:
        later = scene.run().warnings
        warn(later, said=scene.warnings)
        scene.warnings = list(later)
    answers = scene.explanations(pods, node=node, brief=_IN_FULL[options.output])
    fits = []

    def recording_fits() -> Iterator["Explanation"]:
        with scene.progress("Explaining", None):
            for answer in answers:
                # After a simulation, a pod without a node has been tried in earnest.
                fits.append(answer.fits and (answer.running_on is not None or not simulate))
                yield answer

    if options.output == "json":
        from bayplan._report.as_json import print_json_items

        print_json_items("pods", recording_fits(), warnings=scene.warnings)
    elif options.output == "html":
        from bayplan._report.page.explain import print_html

        print_html(scene, recording_fits())
    else:
        from bayplan._report.explain import print_text

        print_text(recording_fits())
    return int(not all(fits))
