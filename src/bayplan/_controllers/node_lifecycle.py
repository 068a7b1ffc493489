"""What the node lifecycle and taint eviction controllers do about nodes that stop answering."""

from collections import Counter
from collections.abc import Collection, Iterable
from math import inf

from bayplan._objects import REGION, NodeObject, Pod, Taint
from bayplan._objects.node import zone_of
from bayplan._world.admission import OUTAGE_TAINTS

_UNREACHABLE = "node.kubernetes.io/unreachable"
NO_SCHEDULE, NO_EXECUTE = Taint(_UNREACHABLE, "NoSchedule"), Taint(_UNREACHABLE, "NoExecute")

_NOT_COUNTED = "node.kubernetes.io/exclude-disruption"
_FEW_NODES, _UNHEALTHY_SHARE, _LARGE_ZONE = 2, 0.55, 50


def toleration_seconds(pod: Pod) -> float:
    """How long the pod stays on a node that is unreachable."""
    given = [t.toleration_seconds for t in pod.spec.tolerations if t.tolerates(NO_EXECUTE)]
    return min((max(s, 0) for s in given if s is not None), default=inf) if given else 0


class ZoneHealth:
    """When many nodes fall silent, the controller suspects the network and evicts nothing."""

    def __init__(self, nodes: Iterable[NodeObject]) -> None:
        counted = [node for node in nodes if _NOT_COUNTED not in node.labels]
        self._sizes = Counter(map(_zone, counted))
        self._ready = Counter(map(_zone, filter(_counts_as_ready, counted)))

    def spared(self, lost: Collection[NodeObject]) -> set[str]:
        """Those of the lost nodes whose pods would not be evicted."""
        ready = self._ready - Counter(map(_zone, filter(_counts_as_ready, lost)))

        def is_paused(zone: tuple[str, str]) -> bool:
            size, down = self._sizes[zone], self._sizes[zone] - ready[zone]
            return _FEW_NODES < down < size <= _LARGE_ZONE and down / size >= _UNHEALTHY_SHARE

        return {node.name for node in lost if not ready or is_paused(_zone(node))}


def _zone(node: NodeObject) -> tuple[str, str]:
    return node.labels.get(REGION, ""), zone_of(node.labels)


def _counts_as_ready(node: NodeObject) -> bool:
    return _NOT_COUNTED not in node.labels and all(t.key not in OUTAGE_TAINTS for t in node.taints)
