"""`bayplan simulate`."""

from .options import DEFAULTS, Offline, warn


def simulate(*, options: Offline = DEFAULTS) -> int:
    """Place pending pods and workloads in queue order, and say what does not fit."""
    from bayplan._questions.rollouts import stalled_rollouts

    scene = options.load()
    warn(stalls := list(stalled_rollouts(scene)))
    scene.warnings += stalls
    result = scene.run()
    warn(result.warnings, said=scene.warnings)
    if options.output == "json":
        from bayplan._report.as_json import print_json

        print_json(result)
    elif options.output == "html":
        from bayplan._report.page.simulate import print_html

        print_html(scene, result)
    else:
        from bayplan._report.simulate import print_text

        print_text(scene, result)
    return int(not result.fits)
