"""The eviction manager.

A kubelet looks at its signals every ten seconds, and one second after an eviction. Usage is known
in advance here, so `due` names the next look that could change anything and the rest are skipped.
Skipping is invisible: looking every time gives the same news at the same times.
"""

from collections.abc import Collection
from math import ceil, floor, inf

from .machine import Machine, Tripwire
from .news import News
from .notation import quantity
from .run import Run
from .signals import Condition

INTERVAL = 10.0
AFTER_EVICTION = 1.0
_SLACK = 1e-4  # times are floats near 2e9, so sums of them are a little off


class EvictionManager:
    def __init__(self, machine: Machine, now: float) -> None:
        self._machine = machine
        self._next_look = now + INTERVAL
        self._met: dict[Tripwire, float] = {}
        """Since when."""
        self._starved: list[Tripwire] = []
        """Those met for longer than their grace period."""
        self.conditions: dict[Condition, float] = {}
        """When each was last seen."""

    def look(self, runs: Collection[Run], now: float) -> list[News]:
        """One pass. The caller stops the pods that it evicts."""
        if now > self._next_look + _SLACK:  # The skipped looks saw what the last one did.
            self.conditions.update((wire.condition, now - INTERVAL) for wire in self._met)
        self._met = {
            wire: self._met.get(wire, now)
            for wire in self._machine.tripwires
            if _available(wire, runs, now) < self._level(wire)
        }
        self._starved = [w for w, since in self._met.items() if now + _SLACK >= since + w.grace]
        news = self._update_conditions(now)
        news += self._over_limits(runs, now) or self._reclaim(runs, now)
        evicted = any(each.run for each in news)
        self._next_look = now + (AFTER_EVICTION if evicted else INTERVAL)
        return news

    def next_look(self, after: float) -> float:
        passed = floor((after + _SLACK - self._next_look) / INTERVAL) + 1
        return self._next_look + INTERVAL * max(passed, 0)

    def due(self, runs: Collection[Run], after: float) -> float:
        look = self.next_look(after)
        if self._starved and any(run.evictable for run in runs):
            return look
        pressing = {wire.condition for wire in self._met}
        transition = self._machine.config.transition_seconds
        times = [self._may_flip(wire, runs, look) for wire in self._machine.tripwires]
        times += (since + w.grace for w, since in self._met.items() if w not in self._starved)
        times += (seen + transition for c, seen in self.conditions.items() if c not in pressing)
        if self._machine.config.isolates_storage:
            times += (run.next_over_storage_limit(look) for run in runs if run.storage_limits)
        if (soonest := min(times, default=inf)) == inf:
            return inf
        return look + INTERVAL * max(ceil((soonest - _SLACK - look) / INTERVAL), 0)

    def _level(self, wire: Tripwire) -> int:
        return wire.level + wire.reclaim * (wire in self._starved)

    def _may_flip(self, wire: Tripwire, runs: Collection[Run], since: float) -> float:
        """No earlier than this can the wire change between met and not met."""
        level, met = self._level(wire), wire in self._met
        curves = [run.curve(wire.meter) for run in runs]
        if not met and wire.room - sum(max(curve.sizes) for curve in curves) >= level:
            return inf
        first = _available(wire, runs, since)
        if (first < level) != met:
            return since
        starts = (run.started for run in runs)
        bends = (s + c.next_bend(since + _SLACK - s) for s, c in zip(starts, curves, strict=True))
        if (bend := min(bends, default=inf)) == inf:
            return inf
        last = _available(wire, runs, bend)  # Up to the next bend the sum is a straight line.
        if (last < level) == met:
            return bend
        return since + (bend - since) * (level - first) / (last - first)

    def _update_conditions(self, now: float) -> list[News]:
        before, transition = self.conditions, self._machine.config.transition_seconds
        lasting = {c: seen for c, seen in before.items() if now + _SLACK < seen + transition}
        after = self.conditions = lasting | {wire.condition: now for wire in self._met}
        return [
            *(News(now, "pressure", condition) for condition in after if condition not in before),
            *(News(now, "relief", condition) for condition in before if condition not in after),
        ]

    def _over_limits(self, runs: Collection[Run], now: float) -> list[News]:
        if not self._machine.config.isolates_storage:
            return []
        breaches = ((run, run.over_storage_limit(now)) for run in runs)
        return [News(now, "evicted", "", run, message) for run, message in breaches if message]

    def _reclaim(self, runs: Collection[Run], now: float) -> list[News]:
        if not self._starved:
            return []
        wire = self._starved[0]
        news = [News(now, "reclaiming", wire.resource)]
        if candidates := [run for run in runs if run.evictable]:
            victim = min(candidates, key=lambda run: _rank(run, wire, now))
            message = _message(victim, wire, _available(wire, runs, now), now)
            news.append(News(now, "evicted", wire.resource, victim, message))
        return news


def _available(wire: Tripwire, runs: Collection[Run], now: float) -> float:
    return wire.room - sum(run.used(wire.meter, now) for run in runs)


def _rank(run: Run, wire: Tripwire, now: float) -> tuple[bool, int, float]:
    """Lowest goes first: over its request, then of low priority, then furthest over."""
    excess = run.used(wire.meter, now) - run.pod.request(wire.resource)
    return excess <= 0 and wire.resource != "pids", run.pod.priority, -excess


def _message(victim: Run, wire: Tripwire, available: float, now: float) -> str:
    resource, containers = wire.resource, victim.pod.spec.containers
    in_bytes = resource in ("memory", "ephemeral-storage")

    def spelt(size: float) -> str:
        return quantity(resource, max(int(size), 0) & ~1023 if in_bytes else max(int(size), 0))

    message = (
        f"The node was low on resource: {resource}. "
        f"Threshold quantity: {quantity(resource, wire.level)}, available: {spelt(available)}. "
    )
    used, request = victim.used(wire.meter, now), victim.pod.request(resource)
    if in_bytes and len(containers) == 1 and used > request:
        message += (
            f"Container {containers[0].name} was using {spelt(used)}, "
            f"request is {quantity(resource, request)}, has larger consumption of {resource}. "
        )
    return message
