"""`bayplan consolidate`."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Annotated, Literal

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import PLANNING_DEFAULTS, Planning


def consolidate(
    *,
    for_: Annotated[str | None, Parameter(name="--for", metavar="POD_OR_GANG")] = None,
    selector: Annotated[str | None, Parameter(alias="-l", metavar="SELECTOR")] = None,
    steer: Annotated[bool, Parameter(negative="", show_default=False)] = False,
    max_moves: Annotated[int | None, Parameter(metavar="N")] = None,
    time_limit: Annotated[float, Parameter(metavar="SECONDS")] = 30,
    keep_spare: Literal["zone", "node"] | None = None,
    options: Planning = PLANNING_DEFAULTS,
) -> int:
    """Find the nodes that can go, and a plan that frees them. Nothing is changed.

    Parameters
    ----------
    for_
        Instead, find the fewest moves after which this pod, workload or PodGroup fits.
    selector
        Only nodes with these labels may go, as in pool=old.
    steer
        Choose each pod's destination, which frees more nodes than draining alone.
    max_moves
        Evict no more pods than this.
    time_limit
        How long to search. Ctrl-C also ends the search, with the best plan so far.
    keep_spare
        Keep the room to lose any one zone, or any one node.
    """
    if not 0 < time_limit < inf:
        raise InputError("--time-limit takes a number of seconds above 0")
    if max_moves is not None and max_moves < 0:
        raise InputError("--max-moves cannot be below 0")
    if selector is not None and not selector.strip():  # An unset variable must not pick all nodes.
        raise InputError("-l cannot be empty")
    if for_ is not None and (selector or keep_spare or options.autoscale):
        raise InputError(
            "--for frees and adds no node, so -l, --keep-spare and --autoscale do not apply"
        )
    from bayplan._questions.consolidate.freeing import free_nodes
    from bayplan._questions.consolidate.making_room import make_room
    from bayplan._questions.consolidate.scope import Request
    from bayplan._questions.consolidate.search import Deadline
    from bayplan._questions.node_selection import NodeSelection
    from bayplan._report.consolidate import consolidation_report, room_report

    request = Request(
        selection=None if selector is None else NodeSelection(selectors=[selector]),
        steer=steer,
        max_moves=inf if max_moves is None else max_moves,
        keep_spare=keep_spare,
        autoscale=options.autoscale,
        seed=options.seed,
    )
    world, deadline = options.load(), Deadline(time_limit)
    if for_ is not None:
        with _on_first_interrupt(deadline.interrupt):
            room, end = make_room(world, for_, request, deadline)
        options.show_plan(
            "consolidate",
            room,
            lambda: room_report(room, options.plan(world), options.plan(end) if end else None),
            room.steps if room.fits else None,
        )
        return int(not room.fits)
    with _on_first_interrupt(deadline.interrupt):
        answer, after = free_nodes(world, request, deadline)
    options.show_plan(
        "consolidate",
        answer,
        lambda: consolidation_report(answer, options.plan(world), options.plan(after)),
        answer.steps,
    )
    return 0


@contextmanager
def _on_first_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """A second Ctrl-C ends the program as usual."""

    def interrupted(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        action()

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGINT, interrupted)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
