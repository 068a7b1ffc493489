"""`bayplan capacity`."""

from typing import Annotated

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import DEFAULTS, Offline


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
    from bayplan._questions.capacity import without_preemption
    from bayplan._questions.capacity.copies import count_copies
    from bayplan._questions.capacity.pool import size_pool
    from bayplan._report.capacity import copies_report, pool_report

    configure = options.configuration()
    world = options.load(lambda release: without_preemption(configure(release)))
    if subject is None:
        size = size_pool(world, pool or "")
        options.show("capacity", size, lambda: pool_report(size))
        return int(not size.fits)
    copies = count_copies(world, subject)
    options.show("capacity", copies, lambda: copies_report(copies))
    return int(not copies.fits)
