"""`bayplan capacity`."""

from typing import Annotated

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import DEFAULTS, Offline, warn


def capacity(
    subject: str | None = None,
    /,
    *,
    pool: Annotated[str | None, Parameter(metavar="NAME")] = None,
    options: Offline = DEFAULTS,
) -> int:
    """Count how many more copies of a pod fit, or the fewest nodes that a pool needs.

    Parameters
    ----------
    subject
        The pod or workload to copy: web-0, shop/web-0 or deploy/web.
    pool
        A NodePool in the input. Find the fewest nodes of it with which everything fits.
    """
    if (subject is None) == (pool is None):
        raise InputError("either name a pod or workload to copy, or a NodePool with --pool")
    from bayplan._questions.capacity import Copies, PoolSize, count_copies, size_pool

    scene = options.load()
    answer: Copies | PoolSize = (
        size_pool(scene, pool or "") if subject is None else count_copies(scene, subject)
    )
    warn(answer.warnings)
    if options.output == "json":
        from bayplan._report.as_json import print_json

        print_json(answer)
    else:
        from bayplan._report import capacity as report

        (report.print_html if options.output == "html" else report.print_text)(answer)
    return int(not answer.fits)
