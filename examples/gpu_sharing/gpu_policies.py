"""Which node and device a task should take. This is plain NumPy, and knows nothing of Kubernetes.

FGD follows Weng et al., "Beware of Fragmentation: Scheduling GPU-Sharing Workloads with
Fragmentation Gradient Descent", USENIX ATC 2023.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np

WHOLE = 1000
_CACHE_SIZE = 500_000


@dataclass(frozen=True)
class Shape:
    """A kind of task, and how often it comes."""

    cpu: int
    gpu: int
    frequency: float
    models: tuple[str, ...] = ()
    """The GPU models that it runs on; empty for any."""


class Room(NamedTuple):
    """What is free on some nodes, in thousandths of a core and of a GPU."""

    cpu: np.ndarray
    model: np.ndarray
    idle: np.ndarray
    """A line for each node and a column for each device."""

    def take(self, lines: np.ndarray) -> "Room":
        return Room(self.cpu[lines], self.model[lines], self.idle[lines])


def parts(milli: int) -> tuple[int, int]:
    """How many devices a request needs, and how much of each."""
    return -(-milli // WHOLE), min(milli, WHOLE)


class Policy(ABC):
    """A policy is a cost. Of all the ways to place a task, it takes the cheapest."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.models = [None, *sorted({model for shape in shapes for model in shape.models})]
        self._known: dict[bytes, float] = {}

    @abstractmethod
    def cost(self, before: Room, after: Room) -> np.ndarray:
        """Each line is one way to place a task on one node."""

    def code_of(self, model: str | None) -> int:
        return self.models.index(model) if model in self.models else 0

    def plan(self, room: Room, cpu: int, milli: int) -> tuple[np.ndarray, np.ndarray]:
        """For nodes that the task fits: each one's cost, and a mask of the devices to take."""
        count, share = parts(milli)
        fits = room.idle >= share
        if count == 1:
            node, device = fits.nonzero()
            taken = device[:, None] == np.arange(fits.shape[1])
        else:  # Whole devices are all alike.
            node, taken = np.arange(len(fits)), fits & (fits.cumsum(axis=1) <= count)
        before = room.take(node)
        cost = self.cost(before, Room(before.cpu - cpu, before.model, before.idle - share * taken))
        order = np.lexsort(((before.idle * taken).sum(axis=1), cost, node))
        best = order[np.searchsorted(node, np.arange(len(fits)))]
        return cost[best], taken[best]

    def costs(self, room: Room, cpu: int, milli: int) -> np.ndarray:
        """The costs of `plan`, worked out only for nodes in a state not met with such a task."""
        if len(self._known) > _CACHE_SIZE:
            self._known.clear()
        task = np.broadcast_to((cpu, milli), (len(room.cpu), 2))
        table = np.column_stack((task, *room)).astype(np.int32, order="C")
        keys = table.view(f"V{table.strides[0]}").ravel().tolist()
        costs = np.fromiter(map(self._known.get, keys, repeat(np.nan)), float, len(keys))
        if len(new := np.isnan(costs).nonzero()[0]):
            costs[new], _ = self.plan(room.take(new), cpu, milli)
            self._known.update((keys[line], costs.item(line)) for line in new.tolist())
        return costs


class BestFit(Policy):
    """The node with the least left, against one of 128 cores and 8 GPUs; on it, the fullest GPU."""

    def cost(self, before: Room, after: Room) -> np.ndarray:
        return np.ceil(50 * (after.cpu / 128_000 + after.idle.sum(axis=1) / (8 * WHOLE)))


class Fgd(Policy):
    """The place where the GPU that the next task could not use grows least, on average."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        super().__init__(shapes)
        wanting = [shape for shape in shapes if shape.gpu]
        total = sum(shape.frequency for shape in shapes)
        self._cpu = np.array([shape.cpu for shape in wanting])
        self._count, share = np.array([parts(shape.gpu) for shape in wanting]).reshape(-1, 2).T
        self._weight = np.array([shape.frequency / total for shape in wanting])
        self._accepts = np.array(
            [[not s.models or model in s.models for s in wanting] for model in self.models], bool
        )
        self._holds = (np.arange(WHOLE + 1)[:, None] >= share).astype(np.int16)
        """Whether a device with so much idle holds each shape's share."""
        self._offers = self._holds * np.arange(WHOLE + 1, dtype=np.int16)[:, None]

    def cost(self, before: Room, after: Room) -> np.ndarray:
        """In whole steps of a logistic curve, as in the authors' simulator. Ties matter: they go
        to the first node, which keeps the last ones empty for the rare task of eight GPUs."""
        growth = (self.fragments(after) - self.fragments(before)).round(6)
        return -np.floor(100 / (1 + np.exp(growth / WHOLE)))

    def fragments(self, room: Room) -> np.ndarray:
        """Each node's idle GPU that is of no use to a task, weighted by the tasks' frequencies."""
        by_device = np.maximum(room.idle.T, 0)
        runs = self._holds[by_device].sum(axis=0) >= self._count
        runs &= (room.cpu[:, None] >= self._cpu) & self._accepts[room.model]
        usable = runs * self._offers[by_device].sum(axis=0)
        return by_device.sum(axis=0) - usable @ self._weight


class Outlook(Policy):
    """The place where the GPU that will be idle in the end grows least.

    FGD looks one task ahead, so to it all of a device with 530 left is usable, though a share of
    320 would leave 210 that few tasks can use. This policy asks what is left when no more fit.
    """

    # Tuned on seed 100 of six task lists of the openb trace.
    TOLERANCE = 20
    """A share is expected to go where it wastes this little more than the best would."""
    RARE = 0.04
    """Room that only this part of all tasks can use may well stay unfilled."""
    EMPTY_BONUS = 15
    """What eight empty devices on one node are worth."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        super().__init__(shapes)
        cpu, gpu, frequency = np.array([(s.cpu, s.gpu, s.frequency) for s in shapes], float).T
        self._gpu_per_cpu = frequency @ gpu / max(frequency @ cpu, 1)
        single = (gpu > 0) & (gpu <= WHOLE)
        share, odds = gpu[single].astype(int), frequency[single] / frequency[single].sum()
        self._waste = np.arange(WHOLE + 1.0)
        """What a device with so much idle is expected to have left in the end."""
        for idle in range(share.min(initial=WHOLE + 1), WHOLE + 1):
            fits = share <= idle
            outcomes = self._waste[idle - share[fits]]
            weights = odds[fits] * np.exp((outcomes.min() - outcomes) / self.TOLERANCE)
            missed = np.exp(-odds[fits].sum() / self.RARE)
            self._waste[idle] = missed * idle + (1 - missed) * np.average(outcomes, weights=weights)

    def cost(self, before: Room, after: Room) -> np.ndarray:
        return np.round(self.loss(after) - self.loss(before))

    def loss(self, room: Room) -> np.ndarray:
        """Each node's waste on its devices, and the GPU that it lacks the CPU to run."""
        idle = np.maximum(room.idle, 0)
        waste = self._waste[idle].sum(axis=1)
        usable = idle.sum(axis=1) - waste
        starved = np.maximum(usable - room.cpu * self._gpu_per_cpu, 0)
        empty = (idle == WHOLE).sum(axis=1) >= 8
        return waste + starved**2 / np.maximum(usable, 1) - self.EMPTY_BONUS * empty


POLICIES: dict[str, type[Policy]] = {"best-fit": BestFit, "fgd": Fgd, "outlook": Outlook}
