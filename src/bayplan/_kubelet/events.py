"""What a kubelet reports to the code that drives it."""

from typing import Literal

import msgspec

from .pod_run import PodRun


class KubeletEvent(msgspec.Struct, frozen=True, eq=False):
    at: float
    what: Literal[
        "pressure",
        "pressure-cleared",
        "reclaiming",
        "evicted",
        "finished",
        "oom-killed",
        "restarted",
    ]
    reason: str = ""
    """The condition, for `pressure` and `pressure-cleared`. The resource that is short, for
    `reclaiming` and for `evicted`, unless the pod is over a limit of its own."""
    run: PodRun | None = None
    message: str = ""
