"""`bayplan consolidate`."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Annotated, Literal

from cyclopts import Parameter

from bayplan._errors import InputError

from .options import PLANNING_DEFAULTS, Planning, Selector, at_least
from .output import show_plan


def consolidate(
    *,
    for_: Annotated[str | None, Parameter(name="--for", metavar="POD_OR_GANG")] = None,
    selector: Selector = None,
    steer: bool = False,
    max_moves: Annotated[int | None, Parameter(metavar="N")] = None,
    time_limit: Annotated[float, Parameter(metavar="SECONDS", show_default=True)] = 30,
    keep_spare: Annotated[
        Literal["node", "zone"] | None, Parameter(metavar="node|zone", show_choices=False)
    ] = None,
    options: Planning = PLANNING_DEFAULTS,
) -> int:
    """Find the nodes that can go, and a plan that frees them. Nothing is changed.

    For example:
      bayplan consolidate -l pool=old --keep-spare zone
      bayplan consolidate --for train-0 -o script > make-room.sh

    The exit status is 1 only if --for finds no plan.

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
        Keep the room to lose any one node, or any one zone.
    """
    if not 0 < time_limit < inf:
        raise InputError("--time-limit takes a number of seconds above 0")
    at_least(0, "--max-moves", max_moves)
    if for_ is not None and (selector is not None or keep_spare or options.autoscale):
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
        show_plan(
            options,
            "consolidate",
            room,
            lambda: room_report(
                room, options.bay_plan(world), options.bay_plan(end) if end else None
            ),
            room.steps if room.fits else None,
        )
        return int(not room.fits)
    with _on_first_interrupt(deadline.interrupt):
        answer, after = free_nodes(world, request, deadline)
    show_plan(
        options,
        "consolidate",
        answer,
        lambda: consolidation_report(answer, options.bay_plan(world), options.bay_plan(after)),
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
