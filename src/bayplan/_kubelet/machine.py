"""From a machine and its kubelet's configuration to capacity, allocatable and eviction points."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from .annotations import Meter
from .config import SIGNALS, UNKNOWN, KubeletConfig, Pressure, Threshold

DISK = "ephemeral-storage"
_DEFAULT_PODS = 110
_BYTES_PER_INODE = 16384  # as mkfs.ext4 lays a disk out
_HELD_BACK = {"memory.available": "memory", "nodefs.available": DISK}


class MachineThreshold(msgspec.Struct, frozen=True, eq=False):
    """A threshold, worked out for one machine."""

    meter: Meter
    resource: str
    condition: Pressure
    room: int
    """What is available with no pod running."""
    level: int
    reclaim: int
    grace: float


@dataclass(frozen=True, eq=False)
class Machine:
    """Amounts are millicores for cpu, otherwise bytes or a count. A pool's nodes share one."""

    size: Mapping[str, int]
    config: KubeletConfig = field(default_factory=lambda: UNKNOWN)
    unhealthy: Mapping[str, int] = field(default_factory=dict)
    image_disk: int = 0
    """The size of a second disk, for images and containers' writable layers."""
    inodes: int = 0
    pids: int = 2**22
    images: Mapping[str, int] = field(default_factory=dict)
    runtime_handlers: tuple[str, ...] = ("runc",)

    @cached_property
    def capacity(self) -> dict[str, int]:
        config = self.config
        pods = config.max_pods or self.size.get("pods", _DEFAULT_PODS)
        if config.pods_per_core:
            pods = min(pods, config.pods_per_core * -(-self.size.get("cpu", 0) // 1000))
        sizes = {**self.size, "pods": pods}
        return {name: n for name, n in sizes.items() if name != DISK or config.isolates_storage}

    @cached_property
    def allocatable(self) -> dict[str, int]:
        left = {
            name: size - self.config.reserved.get(name, 0) - self.unhealthy.get(name, 0)
            for name, size in self.capacity.items()
        }
        for threshold in self.config.thresholds:
            if threshold.hard and (name := _HELD_BACK.get(threshold.signal)) in left:
                left[name] -= threshold.level.of(self.capacity[name])
        if "memory" in left:
            left["memory"] -= self._huge_pages
        return {name: max(size, 0) for name, size in left.items()}

    @cached_property
    def thresholds(self) -> tuple[MachineThreshold, ...]:
        return tuple(filter(None, map(self._resolve, self.config.thresholds)))

    @property
    def _huge_pages(self) -> int:
        pages = (size for name, size in self.size.items() if name.startswith("hugepages-"))
        return 0 if self.config is UNKNOWN else sum(pages)

    def _resolve(self, threshold: Threshold) -> MachineThreshold | None:
        meter, capacity, taken = self._signal_source(threshold.signal)
        if capacity <= 0:
            return None
        resource, condition = SIGNALS[threshold.signal]
        level, reclaim = threshold.level.of(capacity), threshold.reclaim.of(capacity)
        room = max(capacity - taken, 0)
        return MachineThreshold(meter, resource, condition, room, level, reclaim, threshold.grace)

    def _signal_source(self, signal: str) -> tuple[Meter, int, int]:
        """What pods use of a signal, its capacity, and how much of that is taken without them.

        The system is taken to use exactly what is reserved for it.
        """
        reserved = self.config.reserved
        memory, disk = self.size.get("memory", 0), self.size.get(DISK, 0)
        images = sum(self.images.values())
        match signal:
            case "memory.available":
                return "memory", memory, reserved.get("memory", 0) + self._huge_pages
            case "allocatableMemory.available":
                return "memory", memory - reserved.get("memory", 0), self._huge_pages
            case "nodefs.available" if self.image_disk:
                return "volumes", disk, reserved.get(DISK, 0)
            case "imagefs.available" if self.image_disk:
                return "layers", self.image_disk, images
            case "nodefs.available" | "imagefs.available":
                return "disk", disk, reserved.get(DISK, 0) + images
            case "pid.available":
                return "pids", self.pids, reserved.get("pid", 0)
        return "inodes", self.inodes or disk // _BYTES_PER_INODE, 0
