"""`bayplan simulate`."""

from bayplan.report.as_json import print_json

from .options import DEFAULTS, Offline


def simulate(*, options: Offline = DEFAULTS) -> int:
    """Place pending pods and workloads in queue order, and say what does not fit."""
    result = options.load().run()
    if options.output == "json":
        print_json(result)
    else:
        for pod in result.pods:
            print(f"{pod.namespace}/{pod.name}: {pod.node or pod.message}")
    return int(not result.fits)
