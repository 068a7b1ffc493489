"""Replicas that come one after another share most of the work of Filter and Score.

Most plugins judge each node by that node and its pods alone. While nothing happens but that
replicas are placed, such plugins' answer for a node depends only on how many of the replicas it
has got. So they run once for each such count, on all nodes, and each placement then changes one
entry. The other plugins run for every pod as usual, and the decisions are the same.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from bayplan._cluster import Cluster, Floats, Mask, Nodes
from bayplan._cluster.delta import Replicas
from bayplan._framework import Cycle, Reject
from bayplan._framework.profile import Profile
from bayplan._objects import Pod

# Starting a batch costs about as much as it saves on this many pods.
_REPLICAS_BEFORE_BATCH = 6


class Batch:
    """It stands in for the node-local plugins in `profile`, as one filter and one score."""

    name = "(batch)"
    cheap_filter = True

    def __init__(self, cluster: Cluster, whole: Profile, pod: Pod, local: Collection[str]) -> None:
        self._cluster, self._cycle = cluster, Cycle(pod, dry_run=True)
        self._local = whole.only(local)
        self.profile = whole.only(whole.plugins.keys() - local, also=self)
        self.is_possible = self._local.pre_filter(self._cycle, Nodes(cluster)) is None
        self.skipped = self._cycle._skipped
        self._placed = np.zeros(len(cluster.nodes), np.int64)
        """How many of the replicas each node has got."""
        self._answers = [self._answer_with(0)]
        """For each such count, the nodes that would be rejected, and the sums of their scores."""
        self._rejected, self._scores = self._answers[0][0].copy(), self._answers[0][1].copy()
        self._reject = Reject("", where=self._rejected) if self._rejected.any() else None

    def filter(self, cycle: Cycle, nodes: Nodes) -> Reject | None:
        if self._reject is None or nodes is nodes.all:
            return self._reject
        return Reject("", where=nodes.pick(self._rejected))

    def score(self, cycle: Cycle, nodes: Nodes) -> Floats:
        return nodes.pick(self._scores)

    def note_placed(self, row: int) -> None:
        count = self._placed[row] = self._placed.item(row) + 1
        if count == len(self._answers):
            self._answers.append(self._answer_with(count))
        rejected, scores = self._answers[count]
        self._scores[row] = scores[row]
        if rejected[row]:
            self._rejected[row] = True
            self._reject = self._reject or Reject("", where=self._rejected)

    def _answer_with(self, count: int) -> tuple[Mask, Floats]:
        local, cycle, nodes = self._local, self._cycle, Nodes(self._cluster)
        if count:
            nodes = nodes._with_delta(Replicas(cycle.pod, count - self._placed))
        varying, constant = local.total(local.score(cycle, nodes), len(nodes))
        return ~local.filter(cycle, nodes).feasible, varying + constant


class Batcher:
    """Starts a batch when several replicas have come in a row, and ends it at any other change."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._last: Pod | None = None
        self._version = self._replicas = 0
        self._batch: Batch | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None, "_batch": None}

    def batch_for(self, profile: Profile, cycle: Cycle) -> Batch | None:
        cluster, pod, last = self._cluster, cycle.pod, self._last
        changes, self._version, self._last = cluster.version - self._version, cluster.version, pod
        placed = last and changes == 1 and _are_replicas(last, pod) and cluster.pods.get(last.uid)
        if not (placed and last and placed.metadata is last.metadata and cluster.reuse):
            self._replicas, self._batch = 0, None
        elif self._batch is not None:
            self._batch.note_placed(cluster.row_of[placed.node_name])
        else:
            self._replicas += 1
            if self._replicas == _REPLICAS_BEFORE_BATCH:
                local = profile.node_local_plugins(cycle, Nodes(cluster))
                batch = Batch(cluster, profile, pod, local)
                self._batch = batch if batch.is_possible else None
        return self._batch


def _are_replicas(a: Pod, b: Pod) -> bool:
    return (
        a.demand is b.demand
        and a.namespace == b.namespace
        and a.labels == b.labels
        and a.metadata.owner_references == b.metadata.owner_references
        and a.spec == b.spec
    )
