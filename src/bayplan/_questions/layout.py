"""Where a node stands, by zone and pool, and which pods belong to it."""

from bayplan._manifests import MIRROR
from bayplan._objects import ZONE, Labels, Pod

_POOL_LABELS = (
    "bayplan/pool",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
    "node.kubernetes.io/instance-type",
)


def pool_of(labels: Labels) -> str:
    for key in _POOL_LABELS:
        if pool := labels.get(key):
            return pool
    return "control-plane" if "node-role.kubernetes.io/control-plane" in labels else ""


def zone_of(labels: Labels) -> str:
    return labels.get(ZONE) or labels.get("failure-domain.beta.kubernetes.io/zone", "")


def stays_with_node(pod: Pod) -> bool:
    """A DaemonSet's pod, or a mirror pod."""
    owner = pod.metadata.controller
    return owner.kind in ("DaemonSet", "Node") if owner else MIRROR in pod.metadata.annotations
