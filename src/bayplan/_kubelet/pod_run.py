"""A pod that a kubelet has admitted: its limits, the life of its containers, and its events."""

from collections.abc import Collection, Iterator
from math import ceil, inf
from typing import Literal, NamedTuple

import msgspec

from bayplan._objects import Pod, amount, nanos
from bayplan._objects.podspec import Container, is_sidecar, running_containers
from bayplan._objects.quantity import Quantity, from_nanos, printed

from .annotations import ZERO, Curve, Meter, PodScript
from .machine import DISK
from .qos import is_critical

EPSILON = 1e-4  # Times are floats near 2e9, so sums of them are a little off.

_FIRST_BACKOFF, _LONGEST_BACKOFF, _BACKOFF_RESET = 10, 300, 600


class StorageLimit(msgspec.Struct, frozen=True):
    used: Curve
    limit: int
    message: str


def memory_limit(pod: Pod) -> float:
    """The pod-level limit, or the sum of the containers' limits if each of them has one."""
    if pod.spec.resources and (own := pod.spec.resources.limits.get("memory")):
        return amount("memory", own) or inf
    limits = [amount("memory", _limit(each, "memory")) for each in running_containers(pod.spec)]
    return sum(limits) if limits and all(limits) else inf


def storage_limits(
    pod: Pod, script: PodScript, image_disk: bool, of_sidecars: bool
) -> Iterator[StorageLimit]:
    """The pod's limits on disk use, in the order that the kubelet checks them."""

    def limit(
        used: Curve | None, given: Quantity, words: str, quote: str = '"'
    ) -> list[StorageLimit]:
        if not (used and (size := nanos(given))):
            return []
        message = f"{words} {quote}{printed(size, given)}{quote}. "
        return [StorageLimit(used, from_nanos(DISK, size), message)]

    for volume in pod.spec.volumes if script.volumes else ():
        if volume.empty_dir:
            words = f'Usage of EmptyDir volume "{volume.name}" exceeds the limit'
            yield from limit(script.volumes.get(volume.name), volume.empty_dir.size_limit, words)
    if together := script.usage.get("disk"):
        words = "Pod ephemeral local storage usage exceeds the total limit of containers"
        yield from limit(together, _total_storage_limit(pod), words, quote="")
    # On a disk of their own, writable layers do not count against a container's limit.
    if script.containers and not image_disk:
        for each in running_containers(pod.spec) if of_sidecars else pod.spec.containers:
            words = f"Container {each.name} exceeded its local ephemeral storage limit"
            yield from limit(script.containers.get(each.name), _limit(each, DISK), words)


def _total_storage_limit(pod: Pod) -> Quantity:
    """The most that run at one time may use. A sum is spelt like its first term."""
    inits = pod.spec.init_containers
    stages = [(*pod.spec.containers, *filter(is_sidecar, inits))]
    stages += ((each, *filter(is_sidecar, inits[:index])) for index, each in enumerate(inits))
    limits = ([_limit(each, DISK) for each in stage] for stage in stages)
    largest = list(filter(nanos, max(limits, key=lambda terms: sum(map(nanos, terms)))))
    overhead = nanos(pod.spec.overhead.get(DISK, 0))
    return printed(sum(map(nanos, largest)) + overhead, largest[0]) if largest else 0


def _limit(container: Container, resource: str) -> Quantity:
    return container.resources.limits.get(resource, 0)


class PodRun:
    def __init__(
        self, pod: Pod, script: PodScript, limits: tuple[StorageLimit, ...], now: float
    ) -> None:
        self.pod, self.script = pod, script
        self.admitted = self.started = now
        self.evictable = not is_critical(pod)
        self.storage_limits = limits
        self.volumes: tuple[str, ...] = ()
        """The attached volumes that it mounts, by their unique names."""
        self.restarts = 0
        self.crashed: float | None = None
        """When its containers last ran out of memory."""
        self._crash_age = script.usage["memory"].first_above(memory_limit(pod))
        self._backoff = 0
        self._start(now)

    @property
    def completes(self) -> bool:
        """Whether it gets to the end of its duration within its memory limit."""
        return self.script.duration <= self._crash_age

    def curve(self, meter: Meter) -> Curve:
        return self.script.usage.get(meter, ZERO) if self.running else ZERO

    def used(self, meter: Meter, now: float) -> float:
        return self.curve(meter).at(now - self.started)

    def crash(self, now: float) -> None:
        """The first restart comes at once, and later ones ever more slowly."""
        if now - self.started > _BACKOFF_RESET:
            self._backoff = 0
        self.running, self.crashed, self.due = False, now, now + self._backoff
        self._backoff = min(max(2 * self._backoff, _FIRST_BACKOFF), _LONGEST_BACKOFF)

    def restart(self, now: float) -> None:
        self.restarts += 1
        self._start(now)

    def over_storage_limit(self, now: float) -> str:
        for each in self.storage_limits if self.running and self.evictable else ():
            if each.used.at(now - self.started) > each.limit:
                return each.message
        return ""

    def next_over_storage_limit(self, since: float) -> float:
        limits = self.storage_limits if self.running and self.evictable else ()
        ages = (each.used.first_above(each.limit, since - self.started) for each in limits)
        return self.started + min(ages, default=inf)

    def _start(self, now: float) -> None:
        self.running, self.started = True, now
        self.due = now + min(self.script.duration, self._crash_age)
        """When it finishes, crashes or restarts."""


def total_used(runs: Collection[PodRun], meter: Meter, now: float) -> float:
    return sum(run.used(meter, now) for run in runs)


class Crossing(NamedTuple):
    at: float
    sure: bool = False
    """If not, all that is known is that it does not happen earlier."""


def next_crossing(
    runs: Collection[PodRun], meter: Meter, limit: float, since: float, is_over: bool = False
) -> Crossing:
    """When the pods' total use next goes over the limit or, if it `is_over`, comes back to it."""
    if limit == inf or not (is_over or sum(max(r.curve(meter).sizes) for r in runs) > limit):
        return Crossing(inf)
    if ((first := total_used(runs, meter, since)) > limit) != is_over:
        return Crossing(since, sure=True)
    points = (r.started + r.curve(meter).next_point(since + EPSILON - r.started) for r in runs)
    if (point := min(points, default=inf)) == inf:
        return Crossing(inf)
    if ((last := total_used(runs, meter, point)) > limit) == is_over:
        return Crossing(point)
    # The sum is linear up to that point.
    return Crossing(since + (point - since) * (limit - first) / (last - first), sure=True)


def next_tick(first: float, period: float, time: float) -> float:
    """The first turn of a periodic loop that is not before `time`."""
    return inf if time == inf else first + period * max(ceil((time - EPSILON - first) / period), 0)


class KubeletEvent(msgspec.Struct, frozen=True, eq=False):
    at: float
    what: Literal[
        "pressure",
        "pressure-cleared",
        "reclaiming",
        "images-deleted",
        "evicted",
        "preempted",
        "finished",
        "oom-killed",
        "restarted",
    ]
    reason: str = ""
    """The condition, for `pressure` and `pressure-cleared`. The resource that is short, for
    `reclaiming` and for `evicted`, unless the pod is over a limit of its own. How much and
    which, for `images-deleted`."""
    run: PodRun | None = None
    message: str = ""
    grace: int = 0
    """How long an evicted pod is given to stop."""
