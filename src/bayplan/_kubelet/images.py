"""The images on a node's disk, and their garbage collection.

Only a machine's own `images` have a size. They are there from long before the start, and one that
was deleted is back, at once, when a pod needs it.
"""

from collections import Counter
from collections.abc import Collection
from math import ceil, inf

from bayplan._objects import Pod
from bayplan._objects.quantity import spelt
from bayplan._wording import some

from .machine import DISK, Machine, Signal, short_name
from .pod_run import EPSILON, KubeletEvent, PodRun, next_crossing, next_tick, total_used

_PERIOD = 300.0


class ImageManager:
    def __init__(self, machine: Machine, now: float) -> None:
        self._machine, self._config, self._booted = machine, machine.config, now
        self.present = machine.images
        """Sizes by name. It is replaced when it changes."""
        self._users = Counter[str]()
        self._kept_until: dict[str, float] = {}
        """An image that was just pulled is safe for a while."""
        self._last_used: dict[str, float] = {}

    @property
    def unused(self) -> list[str]:
        return [name for name in self.present if not self._users[name]]

    def room(self, signal: Signal) -> int:
        """What pods can use of a signal before nothing is available."""
        on_this_disk = signal.meter in ("disk", "layers")
        return signal.room - (sum(self.present.values()) if on_this_disk else 0)

    def pull(self, pod: Pod, now: float) -> None:
        for name in self._images_of(pod):
            self._users[name] += 1
            if name not in self.present:
                self.present = {**self.present, name: self._machine.images[name]}
                self._kept_until[name] = now + self._config.image_gc_min_age

    def release(self, pod: Pod, now: float) -> None:
        for name in self._images_of(pod):
            self._users[name] -= 1
            self._last_used[name] = now

    def due(self, runs: Collection[PodRun], after: float) -> float:
        """The first periodic collection later than `after` that could delete anything."""
        disk = self._machine.image_fs
        if not (unused := self.unused) or not disk.capacity or self._config.image_gc_high >= 100:
            return inf
        first = self._booted + _PERIOD * ((after + EPSILON - self._booted) // _PERIOD + 1)
        ripe = next_tick(first, _PERIOD, min(self._kept_until.get(name, after) for name in unused))
        return next_tick(ripe, _PERIOD, next_crossing(runs, disk.meter, self._most_used, ripe).at)

    def collect(self, runs: Collection[PodRun], now: float) -> list[KubeletEvent]:
        """Above the high threshold, delete images until the disk is back at the low one."""
        disk = self._machine.image_fs
        if (used := total_used(runs, disk.meter, now)) <= self._most_used:
            return []
        wanted = disk.capacity * (100 - self._config.image_gc_low) // 100
        return self.delete_unused(now, wanted - (self.room(disk) - used))

    def delete_unused(self, now: float, enough: float = inf) -> list[KubeletEvent]:
        """Those that have gone unused the longest are deleted first."""
        old = (name for name in self.unused if self._kept_until.get(name, now) <= now)
        left, freed = dict(self.present), 0
        for name in sorted(old, key=lambda name: self._last_used.get(name, -inf)):
            if (freed := freed + left.pop(name)) >= enough:
                break
        if not (gone := [name for name in self.present if name not in left]):
            return []
        self.present = left
        return [KubeletEvent(now, "images-deleted", f"{spelt(DISK, freed)}: {some(gone)}")]

    @property
    def _most_used(self) -> int:
        """By pods, short of the high threshold. The kubelet rounds usage up to a whole percent."""
        disk = self._machine.image_fs
        return self.room(disk) - ceil(disk.capacity * (101 - self._config.image_gc_high) / 100)

    def _images_of(self, pod: Pod) -> list[str]:
        if not (known := self._machine.images_by_short_name):
            return []
        mounted = (volume.image.reference for volume in pod.spec.volumes if volume.image)
        names = map(short_name, (*pod.demand.images, *mounted))
        return [known[name] for name in names if name in known]
