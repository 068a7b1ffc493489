"""Steers a ReplicaSet's or ReplicationController's pods away from nodes that ask for that.

Kubernetes has retired this plugin and its annotation. It is here for old Policy files.
"""

import json

import numpy as np

from bayplan import MAX_SCORE, Cycle, Node, Nodes, Plugin, Scores

from .helpers import Mask

ANNOTATION = "scheduler.alpha.kubernetes.io/preferAvoidPods"


class NodePreferAvoidPods(Plugin):
    weight = 10000

    def score(self, cycle: Cycle, nodes: Nodes) -> Scores:
        owner = cycle.pod.metadata.controller
        if owner is None or owner.kind not in ("ReplicaSet", "ReplicationController"):
            return MAX_SCORE
        asking = nodes.remember(_annotated).nonzero()[0].tolist()
        scores = np.full(len(nodes), MAX_SCORE)
        scores[[i for i in asking if (owner.kind, owner.uid) in _avoided(nodes[i])]] = 0
        return scores


def _annotated(nodes: Nodes) -> Mask:
    return np.array([ANNOTATION in node.annotations for node in nodes], np.bool_)


def _avoided(node: Node) -> list[tuple[str, str]]:
    try:
        entries = json.loads(node.annotations[ANNOTATION])["preferAvoidPods"]
        owners = [entry["podSignature"]["podController"] for entry in entries]
        return [(owner["kind"], owner["uid"]) for owner in owners]
    except (ValueError, LookupError, TypeError):
        return []  # As upstream: a garbled annotation avoids nothing.
