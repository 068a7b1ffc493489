"""`bayplan simulate`."""

from .options import DEFAULTS, Offline, warn


def simulate(*, options: Offline = DEFAULTS) -> int:
    """Place pending pods and workloads in queue order, and say what does not fit."""
    from bayplan._questions.simulate import overview, simulate

    scene = options.load()
    result = simulate(scene)
    warn(result.warnings)
    if options.output == "json":
        from bayplan._report.as_json import print_json

        print_json(result)
    elif options.output == "html":
        from bayplan._questions.bay_plan import bay_plan
        from bayplan._report.page.simulate import print_html

        print_html(overview(scene, result, 20), bay_plan(scene))
    else:
        from bayplan._report.simulate import print_text

        print_text(overview(scene, result, 5))
    return int(not result.fits)
