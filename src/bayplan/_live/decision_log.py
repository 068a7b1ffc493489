"""Logs the scheduler's decisions, as far as -v asks for them."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from bayplan._cluster import Nodes
from bayplan._framework import Scores
from bayplan._live import logs
from bayplan._objects import Pod
from bayplan._scheduler import Observer

log = logging.getLogger(__name__)


class DecisionLog(Observer):
    def __init__(self) -> None:
        self.wants_scores = log.isEnabledFor(logs.level(10))

    def scored(
        self,
        pod: Pod,
        nodes: Nodes,
        scores: Sequence[tuple[str, Scores]],
        weights: Mapping[str, int],
    ) -> None:
        weighted = {
            plugin: (np.broadcast_to(column, len(nodes)).astype(np.int64) * weights[plugin])
            for plugin, column in scores
        }
        for index, node in enumerate(nodes):
            parts = " ".join(f"{plugin}={column[index]}" for plugin, column in weighted.items())
            total = sum(column[index] for column in weighted.values())
            log.log(
                logs.level(10), "scored %s on %s: total=%d %s", pod.key, node.name, total, parts
            )

    def bound(self, pod: Pod, attempts: int, seconds: float) -> None:
        log.log(logs.level(2), "bound %s/%s to %s", pod.namespace, pod.name, pod.node_name)
