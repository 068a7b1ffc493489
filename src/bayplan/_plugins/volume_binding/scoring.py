"""Scores a node by how full the pod's unbound claims would leave each class of storage."""

import numpy as np

from bayplan import Nodes

from ..helpers import Floats, Ints
from ..node_resources.scoring import RequestedToCapacityRatio, UtilizationShapePoint
from ..volume_helpers import Claim
from .pod_volumes import ClaimBinding, VolumeFinder
from .storage_index import PROVISION

_MOST_FREE_SPACE = (UtilizationShapePoint(0, 10), UtilizationShapePoint(100, 0))


class StorageScorer:
    def __init__(self, finder: VolumeFinder, shape: tuple[UtilizationShapePoint, ...]) -> None:
        self._finder = finder
        score_at = RequestedToCapacityRatio(shape or _MOST_FREE_SPACE).score_at
        self._by_utilization = np.array([score_at(used) for used in range(101)])

    def score(self, bindings: list[ClaimBinding], nodes: Nodes) -> Floats:
        """The mean over classes, for all nodes of the cluster. Where any claim has an existing
        volume, only such claims count."""
        has_volume = np.logical_or.reduce([each.choice != PROVISION for each in bindings])
        total, classes = np.zeros((2, len(nodes)))
        for name in {each.claim.class_name for each in bindings}:
            own = [each for each in bindings if each.claim.class_name == name]
            requested, capacity = np.zeros((2, len(nodes)), np.int64)
            for claim, _, choice, sizes in own:
                of_volume = np.append(sizes, -1).take(choice, mode="clip")
                published = self._published(claim, nodes)
                matched, provisioned = of_volume >= 0, ~has_volume & (published >= 0)
                requested += claim.size * (matched | provisioned)
                # Each volume is storage of its own, but provisioned claims draw on one pool.
                capacity = np.where(provisioned, published, capacity + matched * of_volume)
            counted = (requested > 0) | (capacity > 0)
            used = np.where(capacity > requested, requested * 100 // np.maximum(capacity, 1), 100)
            total += self._by_utilization[used] * counted
            classes += counted
        mean: Floats = np.floor(total / np.maximum(classes, 1) + 0.5)
        return mean

    def _published(self, claim: Claim, nodes: Nodes) -> Ints:
        """What the claim's driver has left on each node, or -1."""
        pools = self._finder.storage.capacities.get(claim.class_name)
        if pools and self._finder.largest_volume(claim, nodes) is not None:
            return pools.capacity_for(claim.size, nodes)
        return np.full(len(nodes), -1)
