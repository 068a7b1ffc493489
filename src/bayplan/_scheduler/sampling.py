"""percentageOfNodesToScore: which of the feasible nodes go on to be scored.

kube-scheduler stops filtering once it has enough. Here filtering all nodes costs no more, so the
same nodes are picked afterwards: the first that passed, from where the last pod's search stopped.
"""

import numpy as np

from bayplan._cluster import Cluster
from bayplan._cluster.columns import Rows
from bayplan._framework import Diagnosis
from bayplan._framework.profile import Profile

_FEWEST_NODES = 100
_LOWEST_PERCENTAGE = 5


def sample_size(nodes: int, percentage: int) -> int:
    if percentage >= 100:
        return nodes
    percentage = percentage or max(_LOWEST_PERCENTAGE, 50 - nodes // 125)
    return min(nodes, max(_FEWEST_NODES, nodes * percentage // 100))


class Sampler:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.start = 0

    def sample(self, profile: Profile, diagnosis: Diagnosis) -> Rows | None:
        """Indexes into the diagnosis's nodes, or None if all the feasible ones are wanted."""
        size, total = len(diagnosis.nodes), len(self._cluster.nodes)
        wanted = sample_size(size, profile.percentage) if profile.ranks_nodes else 1
        if wanted >= size:
            self.start = (self.start + size) % total
            return None
        # Nodes that PreFilter picked have no particular order upstream either.
        order = self._cluster.scan_order() if size == total else np.arange(size)
        start = self.start % size
        if diagnosis.failed is None and start + wanted <= size:
            self.start = (self.start + wanted) % total
            return order[start : start + wanted]
        order = np.concatenate((order[start:], order[:start]))
        passed = diagnosis.feasible.take(order).nonzero()[0]
        # The search goes on to the next feasible node before it knows that it has enough.
        looked_at = int(passed[wanted]) if len(passed) > wanted else size
        self.start = (self.start + looked_at) % total
        return order.take(passed[:wanted])
