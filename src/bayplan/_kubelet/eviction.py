"""The eviction manager.

A kubelet checks its signals every ten seconds, and one second after an eviction. Usage is known
in advance here, so `due` names the next check that could change anything and the rest are skipped.
Skipping is invisible: checking every time gives the same events at the same times.
"""

from collections.abc import Collection, Iterator
from math import floor, inf

from bayplan._objects.podspec import Container, running_containers
from bayplan._objects.quantity import NANO, Quantity, nanos, printed
from bayplan._release import Release

from .config import Pressure
from .images import ImageManager
from .machine import DISK, Machine, MachineThreshold
from .pod_run import EPSILON, KubeletEvent, PodRun, next_crossing, next_tick, total_used
from .qos import ranked_request

INTERVAL = 10.0
AFTER_EVICTION = 1.0


class EvictionManager:
    def __init__(
        self, machine: Machine, images: ImageManager, now: float, release: Release
    ) -> None:
        self._config, self._images = machine.config, images
        self._thresholds = tuple(machine.thresholds(release.has("HugepageAwareEviction")))
        self._keeps_shorter_grace = release.has("EvictionKeepsShorterGrace")
        self._next_check = now + INTERVAL
        self._met: dict[MachineThreshold, float] = {}
        """The thresholds that are met, and since when."""
        self._past_grace: list[MachineThreshold] = []
        """Those met for longer than their grace period."""
        self.conditions: dict[Pressure, float] = {}
        """The pressure conditions that hold, and when a threshold of each was last met."""

    def synchronize(self, runs: Collection[PodRun], now: float) -> list[KubeletEvent]:
        """Check the signals once. The caller stops the pods that are evicted."""
        if now > self._next_check + EPSILON:  # The skipped checks saw what the last one did.
            self.conditions.update((threshold.condition, now - INTERVAL) for threshold in self._met)
        self._met = {
            threshold: self._met.get(threshold, now)
            for threshold in self._thresholds
            if self._available(threshold, runs, now) < self._level(threshold)
        }
        self._past_grace = [t for t, since in self._met.items() if now + EPSILON >= since + t.grace]
        events = self._update_conditions(now)
        events += self._over_limits(runs, now) or self._reclaim(runs, now)
        evicted = any(each.run for each in events)
        self._next_check = now + (AFTER_EVICTION if evicted else INTERVAL)
        return events

    def resume(self, now: float) -> None:
        """The pod that was given time to stop has stopped."""
        self._next_check = now + AFTER_EVICTION

    def next_check(self, after: float) -> float:
        passed = floor((after + EPSILON - self._next_check) / INTERVAL) + 1
        return self._next_check + INTERVAL * max(passed, 0)

    def due(self, runs: Collection[PodRun], after: float) -> float:
        """The first check later than `after` that could change anything, or infinity."""
        check = self.next_check(after)
        if self._past_grace and any(run.evictable for run in runs):
            return check
        if self._past_grace and self._past_grace[0].is_image_fs and self._images.unused:
            return check
        pressing = {threshold.condition for threshold in self._met}
        transition = self._config.eviction_pressure_transition_period
        times = [self._earliest_change(threshold, runs, check) for threshold in self._thresholds]
        times += (since + t.grace for t, since in self._met.items() if t not in self._past_grace)
        times += (seen + transition for c, seen in self.conditions.items() if c not in pressing)
        if self._config.local_storage_capacity_isolation:
            times += (run.next_over_storage_limit(check) for run in runs if run.storage_limits)
        return next_tick(check, INTERVAL, min(times, default=inf))

    def _available(
        self, threshold: MachineThreshold, runs: Collection[PodRun], now: float
    ) -> float:
        return self._images.room(threshold.signal) - total_used(runs, threshold.signal.meter, now)

    def _level(self, threshold: MachineThreshold) -> int:
        return threshold.level + (threshold.reclaim if threshold in self._past_grace else 0)

    def _earliest_change(
        self, threshold: MachineThreshold, runs: Collection[PodRun], since: float
    ) -> float:
        """A time before which the threshold cannot change between met and not met."""
        limit = self._images.room(threshold.signal) - self._level(threshold)
        return next_crossing(runs, threshold.signal.meter, limit, since, threshold in self._met).at

    def _update_conditions(self, now: float) -> list[KubeletEvent]:
        before, transition = self.conditions, self._config.eviction_pressure_transition_period
        lasting = {c: seen for c, seen in before.items() if now + EPSILON < seen + transition}
        after = self.conditions = lasting | {threshold.condition: now for threshold in self._met}
        raised = [KubeletEvent(now, "pressure", c) for c in after if c not in before]
        return raised + [KubeletEvent(now, "pressure-cleared", c) for c in before if c not in after]

    def _over_limits(self, runs: Collection[PodRun], now: float) -> list[KubeletEvent]:
        if not self._config.local_storage_capacity_isolation:
            return []
        breaches = ((run, run.over_storage_limit(now)) for run in runs)
        return [
            KubeletEvent(now, "evicted", "", run, message) for run, message in breaches if message
        ]

    def _reclaim(self, runs: Collection[PodRun], now: float) -> list[KubeletEvent]:
        if not self._past_grace:
            return []
        threshold = self._past_grace[0]
        available = self._available(threshold, runs, now)
        events = [KubeletEvent(now, "reclaiming", threshold.resource)]
        if threshold.is_image_fs:
            events += self._images.delete_unused(now)
            # That is enough only if every threshold, of any signal, now has its minimum reclaim.
            if all(self._available(t, runs, now) >= t.level + t.reclaim for t in self._thresholds):
                return events
        if candidates := [run for run in runs if run.evictable]:
            victim = min(candidates, key=lambda run: _rank(run, threshold, now))
            message = "".join(_message(victim, threshold, available, now))
            grace = self._grace(victim) if threshold.grace and victim.running else 0
            events.append(KubeletEvent(now, "evicted", threshold.resource, victim, message, grace))
        return events

    def _grace(self, victim: PodRun) -> int:
        longest = max(self._config.eviction_max_pod_grace_period, 0)
        own = victim.pod.spec.termination_grace_period_seconds
        return min(longest, max(own, 0)) if self._keeps_shorter_grace else longest


def _rank(run: PodRun, threshold: MachineThreshold, now: float) -> tuple[bool, int, float]:
    """Lowest goes first: over its request, then of low priority, then furthest over."""
    pod, resource, used = run.pod, threshold.resource, run.used(threshold.signal.meter, now)
    if resource == "pids":
        return False, pod.priority, -used
    if resource == "inodes":
        # None can be requested, and a pod's logs take some. The kubelet does subtract bytes here.
        return False, pod.priority, ranked_request(pod, DISK) - used
    spare = ranked_request(pod, resource) - used
    return spare >= 0, pod.priority, spare


def _message(
    victim: PodRun, threshold: MachineThreshold, available: float, now: float
) -> Iterator[str]:
    resource, pod = threshold.resource, victim.pod

    def spelt(size: float) -> str:
        return printed(max(round(size), 0) * NANO, "Ki" if resource in ("memory", DISK) else "k")

    def blame(culprit: str, used: float, request: Quantity) -> str:
        asked = printed(nanos(request), request)
        return (
            f"{culprit} was using {spelt(used)}, request is {asked}, "
            f"has larger consumption of {resource}. "
        )

    yield f"The node was low on resource: {resource}. "
    yield f"Threshold quantity: {threshold.quoted}, available: {spelt(available)}. "
    if resource == "memory" and pod.spec.resources and resource in pod.spec.resources.requests:
        used = victim.used("memory", now)  # The kubelet says this even if it is within its request.
        yield blame(f"Pod {pod.name}", used, pod.spec.resources.requests[resource])
    for container, used in _containers_use(victim, resource, now) if victim.running else ():
        if int(used) * NANO > nanos(request := container.resources.requests.get(resource, 0)):
            yield blame(f"Container {container.name}", int(used), request)


def _containers_use(run: PodRun, resource: str, now: float) -> list[tuple[Container, float]]:
    """Where the script tells. A pod's memory is shared equally by its ordinary containers."""
    spec, script = run.pod.spec, run.script
    if resource == "memory" and script.gives_memory:
        return [(each, run.used("memory", now) / len(spec.containers)) for each in spec.containers]
    if resource != DISK:
        return []
    scripted = (each for each in running_containers(spec) if each.name in script.containers)
    return [(each, script.containers[each.name].at(now - run.started)) for each in scripted]
