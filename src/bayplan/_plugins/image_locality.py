"""Prefers nodes that already have the pod's images.

An image counts by its size and by the share of nodes that have it, so that pods do not pile onto
the one node that pulled it first.
"""

import numpy as np

from bayplan import MAX_SCORE, Cycle, Node, Nodes, Plugin, Pod, Scores
from bayplan.objects import tagged

from .helpers import always, percent

_MIN_BYTES = 23 * 2**20
_MAX_BYTES_PER_CONTAINER = 1000 * 2**20


class ImageLocality(Plugin):
    _is_node_local = always

    def __init__(self) -> None:
        self._counts_volumes = self.handle.release.has("ImageVolumesScore")
        self._volumes_raise_bound = self.handle.release.has("ImageVolumesInScoreBound")

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        images = self._images(cycle.pod)
        everywhere, elsewhere = 0, []
        for name in images:
            if (image := nodes.image(name)) is not None:
                size, share = image[0], image[1] / len(nodes.all)
                if share == 1:
                    everywhere += size
                else:
                    elsewhere.append((name, int(size * share)))
        if not (everywhere or elsewhere):
            return 0
        count = len(images if self._volumes_raise_bound else cycle.pod.demand.images)
        span = _MAX_BYTES_PER_CONTAINER * count - _MIN_BYTES
        lowest = everywhere - _MIN_BYTES
        highest = lowest + sum(size for _, size in elsewhere)
        # An image that few nodes have seldom adds a whole point.
        if (score := _scaled(lowest, span)) == _scaled(highest, span):
            return score
        total = np.full(len(nodes), float(lowest))
        for name, size in elsewhere:
            np.add(total, size, out=total, where=nodes.has_image(name))
        if lowest < 0 or highest > span:
            total.clip(0.0, span, out=total)
        return percent(total, span)

    def describe_score(self, cycle: Cycle, node: Node) -> str:
        images = set(self._images(cycle.pod))
        present = images.intersection(node.object.images)
        return f"has {len(present)} of the pod's {len(images)} images"

    def _images(self, pod: Pod) -> tuple[str, ...]:
        if not (self._counts_volumes and pod.spec.volumes):
            return pod.demand.images
        mounted = (tagged(each.image.reference) for each in pod.spec.volumes if each.image)
        return (*pod.demand.images, *mounted)


def _scaled(size: int, span: int) -> int:
    return MAX_SCORE * min(max(size, 0), span) // span
