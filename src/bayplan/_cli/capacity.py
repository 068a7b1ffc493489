"""`bayplan capacity`."""

from typing import Annotated

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import DEFAULTS, Names, Offline
from .output import show


def capacity(
    subject: Annotated[str | None, Parameter(name="POD_OR_WORKLOAD")] = None,
    /,
    *,
    pool: Annotated[Names, Parameter(metavar="POOL")] = (),
    options: Offline = DEFAULTS,
) -> int:
    """Count how many more copies of a pod fit, or the fewest nodes that a pool needs.

    For example:
      bayplan capacity deploy/web
      bayplan capacity --pool 'general/m6*' --instance-types types.csv

    The exit status is 1 if no copy fits, or if no size of the pool is enough.

    Parameters
    ----------
    subject
        What to copy, as in web-0, shop/web-0 or deploy/web.
    pool
        Instead, find the fewest nodes of this pool. Several, or a pattern, are ranked by cost.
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
        is_one = len(set(pool)) == 1 and not is_pattern(pool[0])
        size = size_pool(world, pool[0]) if is_one else rank_pools(world, pool)
        show(options, "capacity", size, lambda: pool_report(size))
        return int(not size.fits)
    copies = count_copies(world, subject)
    show(options, "capacity", copies, lambda: copies_report(copies))
    return int(not copies.fits)
