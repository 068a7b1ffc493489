"""`bayplan capacity`."""

from typing import Annotated

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import DEFAULTS, Offline


def capacity(
    subject: str | None = None,
    /,
    *,
    pool: Annotated[
        tuple[str, ...], Parameter(metavar="NAME", negative="", show_default=False)
    ] = (),
    options: Offline = DEFAULTS,
) -> int:
    """Count how many more copies of a pod fit, or the fewest nodes that a pool needs.

    Parameters
    ----------
    subject
        The pod or workload to copy: web-0, shop/web-0 or deploy/web.
    pool
        Find the fewest nodes of this pool with which everything fits. Several pools, or a pattern
        of instance types such as 'general/m6*', are ranked by cost.
    """
    if (subject is None) == (not pool):
        raise InputError("either name a pod or workload to copy, or a pool with --pool")
    from bayplan._questions.capacity import without_preemption
    from bayplan._questions.capacity.copies import count_copies
    from bayplan._questions.capacity.pool import size_pool
    from bayplan._questions.capacity.ranking import is_pattern, rank_pools
    from bayplan._report.capacity import copies_report, pool_report

    configure = options.configuration()
    world = options.load(lambda release: without_preemption(configure(release)))
    if subject is None:
        names = [name.strip() for given in pool for name in given.split(",")]
        is_one = len(set(names)) == 1 and not is_pattern(names[0])
        size = size_pool(world, names[0]) if is_one else rank_pools(world, names)
        options.show("capacity", size, lambda: pool_report(size))
        return int(not size.fits)
    copies = count_copies(world, subject)
    options.show("capacity", copies, lambda: copies_report(copies))
    return int(not copies.fits)
