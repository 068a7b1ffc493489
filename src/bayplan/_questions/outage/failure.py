"""What a failure does to nodes and their pods. Nothing is deleted: only a kubelet could confirm
that a pod has stopped, so evicted pods stay Terminating, with their disks and their affinities."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import Any, NamedTuple

from msgspec.structs import replace

from bayplan._controllers.attachments import AttachDetachController
from bayplan._controllers.job import JobController
from bayplan._controllers.node_lifecycle import (
    NO_EXECUTE,
    NO_SCHEDULE,
    ZoneHealth,
    toleration_seconds,
)
from bayplan._controllers.replica_set import ReplicaSetController
from bayplan._controllers.stateful_set import StatefulSetController
from bayplan._controllers.workloads import WorkloadManager
from bayplan._manifests.catalog import WORKLOADS
from bayplan._manifests.workload import PodSet
from bayplan._objects import NODE, POD, Kind, NodeObject, Pod
from bayplan._objects.node import zone_of
from bayplan._objects.pod_facts import stays_with_node
from bayplan._world.world import START, World

from ..drain.run import is_controlled_by
from .records import Cause

_EVICTED_AT = datetime.fromtimestamp(START, UTC)
_PAUSED = Cause(
    "EvictionPaused",
    "nothing is evicted while all nodes are down, or most of a zone of up to 50",
)
_TOLERATES = Cause("Tolerates", "the pod tolerates an unreachable node for ever, so it stays")
_NO_CONTROLLER = Cause("NoController", "nothing would replace the pod")
_STATEFUL = Cause("StatefulSet", "it waits until the old pod is gone, which no kubelet confirms")
_JOB_WAITS = Cause("Job", "under podReplacementPolicy Failed, it waits until the old pod is gone")


class LostPod(NamedTuple):
    pod: Pod
    controller: ReplicaSetController | None
    not_replaced: Cause | None

    @property
    def workload(self) -> str:
        return self.controller.name if self.controller else self.pod.key


class NodeFailure:
    def __init__(
        self,
        world: World,
        nodes: list[NodeObject],
        spared: Collection[str],
        is_of_the_outage: Callable[[NodeObject], bool],
    ) -> None:
        """The pods of the `spared` nodes are not evicted. A node that `is_of_the_outage` would
        not start if an autoscaler launched it."""
        self.nodes, self.is_of_the_outage = {node.name: node for node in nodes}, is_of_the_outage
        self._spared, self.lost = spared, list[LostPod]()
        manager, cluster = world.controller(WorkloadManager), world.scheduler.cluster
        for name in self.nodes:
            for pod in cluster.nodes[cluster.row_of[name]].pods:
                if not (pod.terminating or stays_with_node(pod)):
                    controller = manager.controller_of(pod)
                    self.lost.append(LostPod(pod, controller, self._obstacle(pod, controller)))

    def writes(self) -> Iterator[tuple[Kind[Any], Any]]:
        """The nodes and their pods, as the control plane leaves them."""
        for name, node in self.nodes.items():
            added = (NO_SCHEDULE,) if name in self._spared else (NO_SCHEDULE, NO_EXECUTE)
            yield NODE, replace(node, taints=tuple(dict.fromkeys((*node.taints, *added))))
        for each in self.lost:
            if each.not_replaced not in (_PAUSED, _TOLERATES):
                yield POD, terminating(each.pod)

    def _obstacle(self, pod: Pod, controller: ReplicaSetController | None) -> Cause | None:
        if controller is None or (owner := pod.metadata.controller) is None:
            return _NO_CONTROLLER
        if pod.node_name in self._spared:
            return _PAUSED
        if toleration_seconds(pod) == inf:
            return _TOLERATES
        if isinstance(controller, StatefulSetController):
            return _STATEFUL
        if isinstance(controller, JobController) and controller.waits_for_the_end_of(pod):
            return _JOB_WAITS
        workload = controller.workload
        if is_controlled_by(pod, *WORKLOADS) or (
            isinstance(workload, PodSet)
            and workload.kind.spec.revision_label  # It has ReplicaSets.
        ):
            return None
        message = f"whether the {owner.kind} replaces a pod that stays Terminating is not known"
        return Cause("CustomController", message)


def failures(world: World, each: str) -> dict[str | None, NodeFailure]:
    """That of each `node`, `zone` or value of a label. Nodes without the label are under None."""
    nodes, domains = (
        world.api.objects[NODE].values(),
        defaultdict[str | None, list[NodeObject]](list),
    )
    for node in nodes:
        domains[_domain_of(node, each)].append(node)
    health = ZoneHealth(nodes)
    return {
        name: NodeFailure(world, lost, health.spared(lost), partial(_is_in, each, name))
        for name, lost in domains.items()
    }


def _domain_of(node: NodeObject, each: str) -> str | None:
    if each == "zone":
        return zone_of(node.labels) or None
    return node.name if each == "node" else node.labels.get(each)


def _is_in(each: str, domain: str | None, node: NodeObject) -> bool:
    return _domain_of(node, each) == domain


def terminating(pod: Pod) -> Pod:
    metadata = replace(pod.metadata, deletion_timestamp=_EVICTED_AT)
    return replace(pod, terminating=True, metadata=metadata)


def held_disk(world: World, pod: Pod) -> Cause | None:
    """What keeps the replacement of a lost pod from starting, once it has a node."""
    if claim := world.controller(AttachDetachController).one_node_claim(pod):
        message = f"the ReadWriteOnce disk of claim {claim} stays attached to the dead node"
        return Cause("MultiAttach", message)
    return None
