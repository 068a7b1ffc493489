"""Prefers nodes that already have the pod's images.

An image counts by its size and by the share of nodes that have it, so that pods do not pile onto
the one node that pulled it first.
"""

from typing import Any

import numpy as np

from bayplan import Cycle, Node, Nodes, Plugin, Pod, Scores
from bayplan.objects import tagged

from .helpers import percent

_MIN_BYTES = 23 * 2**20
_MAX_BYTES_PER_CONTAINER = 1000 * 2**20


class ImageLocality(Plugin):
    def __init__(self) -> None:
        self._counts_volumes = self.handle.release.has("ImageVolumesScore")
        self._volumes_raise_bound = self.handle.release.has("ImageVolumesInScoreBound")

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        images = self._images(cycle.pod)
        total: Any = None
        for name in images:
            if (image := nodes.image(name)) is not None:
                size, num_nodes, present = image
                scaled = present * float(int(size * (num_nodes / len(nodes.all))))
                total = scaled if total is None else total + scaled
        if total is None:
            return 0
        count = len(images if self._volumes_raise_bound else cycle.pod.demand.images)
        span = _MAX_BYTES_PER_CONTAINER * count - _MIN_BYTES
        total -= _MIN_BYTES
        np.maximum(total, 0.0, out=total)
        return percent(np.minimum(total, span, out=total), span)

    def describe_score(self, cycle: Cycle, node: Node) -> str:
        images = set(self._images(cycle.pod))
        present = images.intersection(node.object.images)
        return f"has {len(present)} of the pod's {len(images)} images"

    def _images(self, pod: Pod) -> tuple[str, ...]:
        if not (self._counts_volumes and pod.spec.volumes):
            return pod.demand.images
        mounted = (tagged(each.image.reference) for each in pod.spec.volumes if each.image)
        return (*pod.demand.images, *mounted)
