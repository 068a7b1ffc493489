"""From a machine and its kubelet's configuration to capacity, allocatable and eviction points."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

import msgspec

from bayplan._objects.demand import tagged
from bayplan._objects.quantity import NANO, canonical, printed

from .annotations import Meter
from .config import SIGNALS, UNKNOWN, KubeletConfig, Pressure

DISK = "ephemeral-storage"
_DEFAULT_PODS = 110
_BYTES_PER_INODE = 16384  # as mkfs.ext4 lays a disk out
_HELD_BACK = {"memory.available": "memory", "nodefs.available": DISK}


class Signal(NamedTuple):
    meter: Meter
    """What pods use of it."""
    capacity: int
    room: int
    """What is available with no pod and no image."""


class MachineThreshold(msgspec.Struct, frozen=True, eq=False):
    """A threshold, worked out for one machine."""

    signal: Signal
    resource: str
    condition: Pressure
    level: int
    quoted: str
    """The level, as messages spell it."""
    reclaim: int
    grace: float
    is_image_fs: bool


def short_name(image: str) -> str:
    """One spelling for `nginx` and `docker.io/library/nginx:latest`."""
    return tagged(image).removeprefix("docker.io/").removeprefix("library/")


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
        sizes, has_disk = {**self.size, "pods": pods}, config.local_storage_capacity_isolation
        return {name: size for name, size in sizes.items() if name != DISK or has_disk}

    @cached_property
    def allocatable(self) -> dict[str, int]:
        left = {
            name: size - self._held_back(name) - self.unhealthy.get(name, 0)
            for name, size in self.capacity.items()
        }
        if "memory" in left:
            left["memory"] -= self._huge_pages
        return {name: max(size, 0) for name, size in left.items()}

    @cached_property
    def memory_for_pods(self) -> float:
        """Past this, the kernel kills. Without a kubelet's settings, that point is not known."""
        if not self.config.is_known:
            return inf
        reserved = self.config.reserved.get("memory", 0)
        return max(self.size["memory"] - reserved - self._huge_pages, 0)

    @cached_property
    def image_fs(self) -> Signal:
        return self._signal("imagefs.available")

    @cached_property
    def images_by_short_name(self) -> dict[str, str]:
        return {short_name(name): name for name in self.images}

    def startup_faults(self) -> Iterator[str]:
        """Why a kubelet would refuse to start on this machine."""
        yield from self.config.startup_faults
        cpus = -(-self.size.get("cpu", 0) // 1000)
        if (highest := max(self.config.reserved_cpus, default=-1)) >= cpus:
            yield f"reservedSystemCPUs names CPU {highest}, and there are {cpus}, numbered from 0"
        for name, size in self.capacity.items():
            if (held := self._held_back(name)) > size:
                yield (
                    f"reservations and the hard eviction threshold take {canonical(name, held)} "
                    f"of {name}, and there is only {canonical(name, size)}"
                )

    def thresholds(self, huge_page_aware: bool) -> Iterator[MachineThreshold]:
        for each in self.config.thresholds:
            signal = self._signal(each.signal, self._huge_pages * huge_page_aware)
            if signal.capacity > 0:
                level, reclaim = each.level.of(signal.capacity), each.reclaim.of(signal.capacity)
                on = ("imagefs",) if self.image_disk else ("imagefs", "nodefs")
                yield MachineThreshold(
                    signal,
                    *SIGNALS[each.signal],
                    level,
                    printed(level * NANO, each.level.written_like),
                    reclaim,
                    each.grace,
                    each.signal.startswith(on),
                )

    @property
    def _huge_pages(self) -> int:
        pages = (size for name, size in self.size.items() if name.startswith("hugepages-"))
        return sum(pages) if self.config.is_known else 0

    def _held_back(self, resource: str) -> int:
        hard = (each for each in self.config.thresholds if each.hard)
        levels = (each.level for each in hard if _HELD_BACK.get(each.signal) == resource)
        margin = sum(level.of(self.capacity[resource]) for level in levels)
        return self.config.reserved.get(resource, 0) + margin

    def _signal(self, name: str, huge_pages: int = 0) -> Signal:
        """The system is taken to use exactly what is reserved for it."""

        def signal(meter: Meter, capacity: int, reserved: str = "") -> Signal:
            return Signal(meter, capacity, max(capacity - self.config.reserved.get(reserved, 0), 0))

        memory, disk = self.size.get("memory", 0), self.size.get(DISK, 0)
        match name:
            case "memory.available":
                return signal("memory", memory - huge_pages, "memory")
            case "allocatableMemory.available":
                return signal("memory", memory - self.config.reserved.get("memory", 0))
            case "imagefs.available" if self.image_disk:
                return signal("layers", self.image_disk)
            case "nodefs.available" | "imagefs.available":
                return signal("volumes" if self.image_disk else "disk", disk, DISK)
            case "pid.available":
                return signal("pids", self.pids, "pid")
        return signal("inodes", self.inodes or disk // _BYTES_PER_INODE)
