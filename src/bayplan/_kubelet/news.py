"""What a kubelet has to tell whoever drives it."""

from typing import Literal

import msgspec

from .run import Run


class News(msgspec.Struct, frozen=True, eq=False):
    at: float
    what: Literal[
        "pressure", "relief", "reclaiming", "evicted", "finished", "oom-killed", "restarted"
    ]
    reason: str = ""
    """The condition, for `pressure` and `relief`. The resource that is short, for `reclaiming`
    and for `evicted`, unless the pod is over a limit of its own."""
    run: Run | None = None
    message: str = ""
