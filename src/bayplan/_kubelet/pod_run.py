"""A pod that a kubelet has admitted, and the life of its containers."""

from math import inf

from bayplan._objects import Pod

from .annotations import Meter, PodScript
from .curve import ZERO, Curve
from .limits import is_critical, memory_limit, storage_limits

_FIRST_BACKOFF, _LONGEST_BACKOFF, _BACKOFF_RESET = 10, 300, 600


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
