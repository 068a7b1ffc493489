"""`bayplan simulate`."""

from .options import DEFAULTS, Offline
from .output import show


def simulate(*, options: Offline = DEFAULTS) -> int:
    """Place pending pods and workloads in queue order, and say what does not fit.

    For example:
      bayplan simulate --cluster -f release.yaml
      bayplan simulate --scale deploy/web=50 --add-nodes general=2

    The exit status is 1 if a pod stays Pending, is refused or is lost.
    """
    from bayplan._questions.simulate import overview, simulate
    from bayplan._report.simulate import simulate_report

    world = options.load()
    result = simulate(world)
    show(
        options,
        "simulate",
        result,
        lambda: simulate_report(
            overview(world, result, options.explained), options.bay_plan(world)
        ),
    )
    return int(not result.fits)
