"""`bayplan simulate`."""

from .options import DEFAULTS, Offline


def simulate(*, options: Offline = DEFAULTS) -> int:
    """Place pending pods and workloads in queue order, and say what does not fit."""
    from bayplan._questions.simulate import overview, simulate
    from bayplan._report.simulate import simulate_report

    world = options.load()
    result = simulate(world)
    options.show(
        "simulate",
        result,
        lambda: simulate_report(overview(world, result, options.explained), options.plan(world)),
    )
    return int(not result.fits)
