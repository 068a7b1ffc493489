"""The eviction signals, and thresholds on them."""

import re
from typing import Literal

import msgspec
import numpy as np

from bayplan._objects.quantity import Quantity, amount

Condition = Literal["MemoryPressure", "DiskPressure", "PIDPressure"]

SIGNALS: dict[str, tuple[str, Condition]] = {
    "memory.available": ("memory", "MemoryPressure"),
    "allocatableMemory.available": ("memory", "MemoryPressure"),
    "nodefs.available": ("ephemeral-storage", "DiskPressure"),
    "imagefs.available": ("ephemeral-storage", "DiskPressure"),
    "nodefs.inodesFree": ("inodes", "DiskPressure"),
    "imagefs.inodesFree": ("inodes", "DiskPressure"),
    "pid.available": ("pids", "PIDPressure"),
}
"""The resource that each is short of and the condition that it sets. Memory is dealt with first."""

_PERCENTAGE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)%")


class Level(msgspec.Struct, frozen=True):
    """A quantity, or a share of whatever capacity the signal has."""

    size: int = 0
    share: float = 0

    @staticmethod
    def parse(given: Quantity) -> "Level":
        if not str(given).endswith("%"):
            if (size := amount("", given)) < 0:
                raise ValueError(f"{given!r} must not be negative")
            return Level(size)
        if not (match := _PERCENTAGE.fullmatch(str(given))) or float(match[1]) > 100:
            raise ValueError(f"{given!r} is not a percentage from 0% to 100%, such as 7.5%")
        # The kubelet's share is a float32, which shows in the last digits of allocatable.
        return Level(share=float(np.float32(match[1]) / np.float32(100)))

    def of(self, capacity: int) -> int:
        return self.size or int(capacity * self.share)


class Threshold(msgspec.Struct, frozen=True):
    """It is met while less than `level` is available."""

    signal: str
    level: Level
    hard: bool = True
    grace: float = 0
    reclaim: Level = Level()
    """Once pods are being evicted, this much more than `level` must come free."""
