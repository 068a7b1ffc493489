"""The args that say which resources are scored, and how."""

from itertools import pairwise
from typing import Literal

from msgspec.structs import force_setattr

from bayplan._framework import MAX_SCORE
from bayplan._objects import Fields

from ..helpers.validation import check_range

_MAX_SHAPE_SCORE = 10


class ResourceSpec(Fields, frozen=True, omit_defaults=False):
    name: str = ""
    weight: int = 1

    def __post_init__(self) -> None:
        force_setattr(self, "weight", self.weight or 1)
        check_range("weight", self.weight, 1, 100)


CPU_AND_MEMORY = (ResourceSpec("cpu"), ResourceSpec("memory"))


class UtilizationShapePoint(Fields, frozen=True):
    utilization: int = 0
    score: int = 0


class RequestedToCapacityRatio(Fields, frozen=True):
    shape: tuple[UtilizationShapePoint, ...] = ()

    def __post_init__(self) -> None:
        if not self.shape:
            raise ValueError("shape: needs at least one point")
        if any(a.utilization >= b.utilization for a, b in pairwise(self.shape)):
            raise ValueError("shape: utilization must rise from point to point")
        for point in self.shape:
            check_range("shape: utilization", point.utilization, 0, 100)
            check_range("shape: score", point.score, 0, _MAX_SHAPE_SCORE)

    def score_at(self, utilization: int) -> int:
        """On straight lines between the points, and level beyond the first and the last."""
        scale = MAX_SCORE // _MAX_SHAPE_SCORE
        if utilization <= self.shape[0].utilization:
            return scale * self.shape[0].score
        for a, b in pairwise(self.shape):
            if utilization <= b.utilization:
                rise = scale * (b.score - a.score) * (utilization - a.utilization)
                return scale * a.score + int(rise / (b.utilization - a.utilization))
        return scale * self.shape[-1].score


class ScoringStrategy(Fields, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: tuple[ResourceSpec, ...] = ()
    requested_to_capacity_ratio: RequestedToCapacityRatio | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "resources", self.resources or CPU_AND_MEMORY)
        if self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio is None:
            raise ValueError("requestedToCapacityRatio: must be given with this type")
