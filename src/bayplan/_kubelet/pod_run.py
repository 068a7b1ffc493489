"""A pod that a kubelet has admitted: its limits, the life of its containers, and its events."""

from collections.abc import Iterator
from math import inf
from typing import Literal

import msgspec

from bayplan._objects import Pod, amount
from bayplan._objects.podspec import Container, running_containers
from bayplan._objects.quantity import canonical

from .annotations import ZERO, Curve, Meter, PodScript
from .machine import DISK

_SYSTEM_CRITICAL = 2_000_000_000
_MIRROR = "kubernetes.io/config.mirror"

_FIRST_BACKOFF, _LONGEST_BACKOFF, _BACKOFF_RESET = 10, 300, 600


class StorageLimit(msgspec.Struct, frozen=True):
    used: Curve
    limit: int
    message: str


def is_critical(pod: Pod) -> bool:
    return pod.priority >= _SYSTEM_CRITICAL or _MIRROR in pod.metadata.annotations


def is_best_effort(pod: Pod) -> bool:
    spec = pod.spec
    sized = [spec.resources, *(c.resources for c in (*spec.containers, *spec.init_containers))]
    return not any(
        amount(name, sizes.get(name, 0))
        for resources in filter(None, sized)
        for sizes in (resources.requests, resources.limits)
        for name in ("cpu", "memory")
    )


def memory_limit(pod: Pod) -> float:
    """The pod-level limit, or the sum of the containers' limits if each of them has one."""
    if pod.spec.resources and (own := pod.spec.resources.limits.get("memory")):
        return amount("memory", own) or inf
    limits = [_limit(container, "memory") for container in running_containers(pod.spec)]
    return sum(limits) if limits and all(limits) else inf


def storage_limits(pod: Pod, script: PodScript, image_disk: bool) -> Iterator[StorageLimit]:
    """The pod's limits on disk use, in the order that the kubelet checks them."""
    for volume in pod.spec.volumes:
        used = script.volumes.get(volume.name)
        if used and volume.empty_dir and (limit := amount(DISK, volume.empty_dir.size_limit)):
            size = canonical(DISK, limit)
            message = f'Usage of EmptyDir volume "{volume.name}" exceeds the limit "{size}". '
            yield StorageLimit(used, limit, message)
    if (used := script.usage.get("disk")) is None:
        return
    together = sum(_limit(container, DISK) for container in running_containers(pod.spec))
    if limit := max([together, *(_limit(each, DISK) for each in pod.spec.init_containers)]):
        message = "Pod ephemeral local storage usage exceeds the total limit of containers"
        yield StorageLimit(used, limit, f"{message} {canonical(DISK, limit)}. ")
    # On a disk of their own, writable layers do not count against a container's limit.
    for container in () if image_disk else pod.spec.containers:
        if (used := script.containers.get(container.name)) and (limit := _limit(container, DISK)):
            message = f"Container {container.name} exceeded its local ephemeral storage limit"
            yield StorageLimit(used, limit, f'{message} "{canonical(DISK, limit)}". ')


def _limit(container: Container, resource: str) -> int:
    return amount(resource, container.resources.limits.get(resource, 0))


class PodRun:
    def __init__(self, pod: Pod, script: PodScript, image_disk: bool, now: float) -> None:
        self.pod, self.script = pod, script
        self.admitted = self.started = now
        self.evictable = not is_critical(pod)
        self.storage_limits = tuple(storage_limits(pod, script, image_disk))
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
