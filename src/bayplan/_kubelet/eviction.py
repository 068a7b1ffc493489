"""The eviction manager.

A kubelet checks its signals every ten seconds, and one second after an eviction. Usage is known
in advance here, so `due` names the next check that could change anything and the rest are skipped.
Skipping is invisible: checking every time gives the same events at the same times.
"""

from collections.abc import Collection
from math import ceil, floor, inf

from bayplan._objects.quantity import canonical

from .config import Pressure
from .machine import Machine, MachineThreshold
from .pod_run import KubeletEvent, PodRun

INTERVAL = 10.0
AFTER_EVICTION = 1.0
_EPSILON = 1e-4  # Times are floats near 2e9, so sums of them are a little off.


class EvictionManager:
    def __init__(self, machine: Machine, now: float) -> None:
        self._machine = machine
        self._next_check = now + INTERVAL
        self._met: dict[MachineThreshold, float] = {}
        """The thresholds that are met, and since when."""
        self._past_grace: list[MachineThreshold] = []
        """Those met for longer than their grace period."""
        self.conditions: dict[Pressure, float] = {}
        """The pressure conditions that hold, and when a threshold of each was last met."""

    def synchronize(self, runs: Collection[PodRun], now: float) -> list[KubeletEvent]:
        """Check the signals once. The caller stops the pods that are evicted."""
        if now > self._next_check + _EPSILON:  # The skipped checks saw what the last one did.
            self.conditions.update((threshold.condition, now - INTERVAL) for threshold in self._met)
        self._met = {
            threshold: self._met.get(threshold, now)
            for threshold in self._machine.thresholds
            if _available(threshold, runs, now) < self._level(threshold)
        }
        self._past_grace = [
            t for t, since in self._met.items() if now + _EPSILON >= since + t.grace
        ]
        events = self._update_conditions(now)
        events += self._over_limits(runs, now) or self._reclaim(runs, now)
        evicted = any(each.run for each in events)
        self._next_check = now + (AFTER_EVICTION if evicted else INTERVAL)
        return events

    def next_check(self, after: float) -> float:
        passed = floor((after + _EPSILON - self._next_check) / INTERVAL) + 1
        return self._next_check + INTERVAL * max(passed, 0)

    def due(self, runs: Collection[PodRun], after: float) -> float:
        """The first check later than `after` that could change anything, or infinity."""
        check = self.next_check(after)
        if self._past_grace and any(run.evictable for run in runs):
            return check
        pressing = {threshold.condition for threshold in self._met}
        transition = self._machine.config.transition_seconds
        times = [
            self._earliest_change(threshold, runs, check) for threshold in self._machine.thresholds
        ]
        times += (since + t.grace for t, since in self._met.items() if t not in self._past_grace)
        times += (seen + transition for c, seen in self.conditions.items() if c not in pressing)
        if self._machine.config.isolates_storage:
            times += (run.next_over_storage_limit(check) for run in runs if run.storage_limits)
        if (soonest := min(times, default=inf)) == inf:
            return inf
        return check + INTERVAL * max(ceil((soonest - _EPSILON - check) / INTERVAL), 0)

    def _level(self, threshold: MachineThreshold) -> int:
        return threshold.level + (threshold.reclaim if threshold in self._past_grace else 0)

    def _earliest_change(
        self, threshold: MachineThreshold, runs: Collection[PodRun], since: float
    ) -> float:
        """A time before which the threshold cannot change between met and not met."""
        level, met = self._level(threshold), threshold in self._met
        curves = [run.curve(threshold.meter) for run in runs]
        if not met and threshold.room - sum(max(curve.sizes) for curve in curves) >= level:
            return inf
        first = _available(threshold, runs, since)
        if (first < level) != met:
            return since
        starts = (run.started for run in runs)
        points = (
            s + c.next_point(since + _EPSILON - s) for s, c in zip(starts, curves, strict=True)
        )
        if (point := min(points, default=inf)) == inf:
            return inf
        last = _available(threshold, runs, point)  # The sum is linear up to this point.
        if (last < level) == met:
            return point
        return since + (point - since) * (level - first) / (last - first)

    def _update_conditions(self, now: float) -> list[KubeletEvent]:
        before, transition = self.conditions, self._machine.config.transition_seconds
        lasting = {c: seen for c, seen in before.items() if now + _EPSILON < seen + transition}
        after = self.conditions = lasting | {threshold.condition: now for threshold in self._met}
        return [
            *(
                KubeletEvent(now, "pressure", condition)
                for condition in after
                if condition not in before
            ),
            *(
                KubeletEvent(now, "pressure-cleared", condition)
                for condition in before
                if condition not in after
            ),
        ]

    def _over_limits(self, runs: Collection[PodRun], now: float) -> list[KubeletEvent]:
        if not self._machine.config.isolates_storage:
            return []
        breaches = ((run, run.over_storage_limit(now)) for run in runs)
        return [
            KubeletEvent(now, "evicted", "", run, message) for run, message in breaches if message
        ]

    def _reclaim(self, runs: Collection[PodRun], now: float) -> list[KubeletEvent]:
        if not self._past_grace:
            return []
        threshold = self._past_grace[0]
        events = [KubeletEvent(now, "reclaiming", threshold.resource)]
        if candidates := [run for run in runs if run.evictable]:
            victim = min(candidates, key=lambda run: _rank(run, threshold, now))
            message = _message(victim, threshold, _available(threshold, runs, now), now)
            events.append(KubeletEvent(now, "evicted", threshold.resource, victim, message))
        return events


def _available(threshold: MachineThreshold, runs: Collection[PodRun], now: float) -> float:
    return threshold.room - sum(run.used(threshold.meter, now) for run in runs)


def _rank(run: PodRun, threshold: MachineThreshold, now: float) -> tuple[bool, int, float]:
    """Lowest goes first: over its request, then of low priority, then furthest over."""
    excess = run.used(threshold.meter, now) - run.pod.request(threshold.resource)
    return excess <= 0 and threshold.resource != "pids", run.pod.priority, -excess


def _message(victim: PodRun, threshold: MachineThreshold, available: float, now: float) -> str:
    resource, containers = threshold.resource, victim.pod.spec.containers
    in_bytes = resource in ("memory", "ephemeral-storage")

    def spelt(size: float) -> str:
        return canonical(resource, max(int(size), 0) & ~1023 if in_bytes else max(int(size), 0))

    message = (
        f"The node was low on resource: {resource}. "
        f"Threshold quantity: {canonical(resource, threshold.level)}, "
        f"available: {spelt(available)}. "
    )
    used, request = victim.used(threshold.meter, now), victim.pod.request(resource)
    if in_bytes and len(containers) == 1 and used > request:
        message += (
            f"Container {containers[0].name} was using {spelt(used)}, "
            f"request is {canonical(resource, request)}, has larger consumption of {resource}. "
        )
    return message
