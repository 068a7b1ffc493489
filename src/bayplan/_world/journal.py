"""What has happened in a World: the scheduler's decisions, and what stood in a pod's way."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

from bayplan._objects import Pod
from bayplan._scheduler import Failure

_OwnEnding = Literal[
    "finished", "preempted", "evicted", "rejected", "oom-killed", "lost", "restarted", "timed-out"
]
Ending = Literal[_OwnEnding, "drained"]
"""How a pod came to its end. `drained` is by the eviction API, and `evicted` by a kubelet."""
PodEvent = Literal["arrived", "unschedulable", "bound", "job-failed", _OwnEnding]
"""What a replay logs. Nothing is drained in one."""
Severity = Literal["error", "warning"]
"""An error keeps pods from running. A warning is something that may."""


class Record(msgspec.Struct, frozen=True, rename="camel"):
    """A part of an answer. With camelCase keys, it is the JSON output."""


class PreemptedPod(Record, frozen=True):
    """One victim of preemption. Pods and budgets are written `namespace/name`."""

    victim: str
    node: str
    preemptor: str
    broken_budgets: tuple[str, ...] = ()
    """The budgets that this preemption, with all its victims, overdrew."""


class LaunchedNode(Record, frozen=True):
    """A node that an autoscaler would launch. What is not known of it is None."""

    name: str
    autoscaler: str
    pool: str
    instance_type: str | None
    zone: str | None
    capacity_type: str | None = None
    price: float | None = None
    """By the hour."""

    def __str__(self) -> str:
        """As in `an m6i.2xlarge in us-east-1b (pool general, spot, 0.15 an hour)`."""
        kind, zone = self.instance_type or "node", f" in {self.zone}" * bool(self.zone)
        article = "an" if re.match(r"[aeio]|[fhlmnrsx]\d", kind) else "a"
        price = None if self.price is None else f"{self.price:.4g} an hour"
        details = ", ".join(filter(None, (f"pool {self.pool}", self.capacity_type, price)))
        return f"{article} {kind}{zone} ({details})"


class Finding(Record, frozen=True):
    reason: str
    severity: Severity
    object: str
    """A workload, as in `shop/deploy/web`, or a pod, as in `shop/debug`."""
    message: str
    pod_count: int = 0
    """How many pods that are wanted do not exist because of it."""


class Objection(NamedTuple):
    """What admission, or a kubelet, has against a new object."""

    reason: str
    message: str
    refuses: bool = True
    """False if the object is created all the same, because the input cannot settle the matter."""


class Journal:
    def __init__(self) -> None:
        self.decided: dict[str, Pod] = {}
        """The pods that the scheduler has tried, by uid, in the order of their last attempts."""
        self.preemptions: list[PreemptedPod] = []
        self.victims: list[Pod] = []
        """The pod of each preemption."""
        self.lost: list[str] = []
        """The pods of removed nodes that nothing brings back."""
        self.launched: list[LaunchedNode] = []
        self.not_launched: dict[str, str] = {}
        """By a pod's uid, why the autoscalers do not help it."""
        self.findings: dict[Finding, None] = {}
        """Those that are final. A controller's may yet go away, so it is asked for them."""
        self.saved_work: dict[str, float] = {}
        """By uid, for pods that have stopped: the seconds of work that are in a checkpoint."""
        self.seconds = 0.0
        """The real time that scheduling has taken."""
        self.errors = 0
        """How many attempts ended in an error, such as a plugin's exception."""
        self.first_error = ""
        self.on_progress: Callable[[int], None] | None = None
        """Called with the number of pods decided, after every 128."""
        self.on_event: Callable[[PodEvent, Pod, str], None] | None = None
        """Only a replay keeps every event."""
        self._broken_budgets: dict[str, tuple[str, ...]] = {}

    def add_finding(self, reason: str, severity: Severity, subject: str, message: str) -> None:
        self.findings[Finding(reason, severity, subject, message)] = None

    def pod_event(self, event: PodEvent, pod: Pod, message: str = "") -> None:
        if self.on_event:
            self.on_event(event, pod, message)

    def tried(self, pod: Pod) -> None:
        self.decided.pop(pod.uid, None)
        self.decided[pod.uid] = pod
        if self.on_progress and not len(self.decided) % 128:
            self.on_progress(len(self.decided))

    def failed(self, failure: Failure) -> None:
        self.tried(failure.pod)
        self.pod_event("unschedulable", failure.pod, failure.message)
        if failure.nomination is not None and failure.nomination.node:
            self._broken_budgets[failure.pod.uid] = tuple(failure.nomination.broken_budgets)
        if failure.fault:
            self.errors += 1
            self.first_error = self.first_error or f"{failure.pod.key}: {failure.message}"

    def preempted(self, victim: Pod, preemptor: Pod) -> None:
        self.victims.append(victim)
        broken = self._broken_budgets.get(preemptor.uid, ())
        self.preemptions.append(PreemptedPod(victim.key, victim.node_name, preemptor.key, broken))
