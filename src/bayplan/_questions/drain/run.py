"""One drain, as kubectl does it: cordon, evict what the budgets allow, wait, and try again."""

from collections import deque
from collections.abc import Collection, Hashable, Mapping
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from bayplan._controllers.autoscaler import is_placeholder
from bayplan._controllers.nodes import NodeController
from bayplan._controllers.replica_set import ReplicaSetController
from bayplan._controllers.workloads import WorkloadManager
from bayplan._manifests.catalog import DAEMON_SET
from bayplan._manifests.manifest import Key
from bayplan._objects import (
    DISRUPTION_BUDGET,
    NODE,
    POD,
    UNSCHEDULABLE_TAINT,
    Kind,
    NodeObject,
    Pod,
)
from bayplan._objects.groups import PodDisruptionBudget
from bayplan._objects.pod_facts import is_mirror, is_ready, stays_with_node
from bayplan._world.api import key_of
from bayplan._world.journal import PreemptedPod
from bayplan._world.world import World

from ..explain.dry_run import dry_run
from .records import Move

_STUCK_PODS_CHECKED = 20


class Before(NamedTuple):
    """The cluster just before the cordon."""

    nodes: Collection[str]
    pods: list[Pod]
    placed: list[Pod]
    """The pods that were Pending at first, and that the scheduler has placed since."""
    staying: list[Pod]
    evicted: list[Pod]
    budgets: dict[Key, PodDisruptionBudget]

    @staticmethod
    def of(world: World, nodes: Collection[str]) -> "Before":
        present = [pod for pod in world.controller(NodeController).pods_of(nodes) if pod.node_name]
        return Before(
            nodes,
            list(world.api.objects[POD].values()),
            [p for p in world.journal.decided.values() if p.node_name and not _is_skipped(p)],
            [pod for pod in present if _is_skipped(pod)],
            [pod for pod in present if not _is_skipped(pod)],
            dict(world.api.objects[DISRUPTION_BUDGET]),
        )


def _is_skipped(pod: Pod) -> bool:
    """kubectl leaves mirror pods and those of DaemonSets, but not of other projects' DaemonSets."""
    return is_mirror(pod) or is_controlled_by(pod, DAEMON_SET)


def is_controlled_by(pod: Pod, *kinds: Kind[Any]) -> bool:
    if (owner := pod.metadata.controller) is None:
        return False
    return any((owner.api_version, owner.kind) == (each.api_version, each.kind) for each in kinds)


def cordoned(node: NodeObject) -> NodeObject:
    """The node controller adds the taint, which topology spread may honour."""
    taints = tuple(dict.fromkeys((*node.taints, UNSCHEDULABLE_TAINT)))
    return replace(node, unschedulable=True, taints=taints)


def cordon(world: World, nodes: Collection[str]) -> None:
    for name in nodes:
        world.api.put(NODE, cordoned(world.api.find(NODE, name)))
    world.wait(world.catch_up())


def renamed(preemption: PreemptedPod, names: Mapping[str, str]) -> PreemptedPod:
    victim, preemptor = (names.get(key, key) for key in (preemption.victim, preemption.preemptor))
    return replace(preemption, victim=victim, preemptor=preemptor)


class DrainRun:
    def __init__(self, world: World, before: Before, pods: list[Pod]) -> None:
        """The nodes are cordoned, and `pods` are evicted in this order."""
        self.world, self.before, self.nodes = world, before, before.nodes
        manager = world.controller(WorkloadManager)
        self.controllers: dict[Pod, ReplicaSetController] = {
            pod: controller
            for pod in pods
            if not stays_with_node(pod) and (controller := manager.controller_of(pod))
        }
        self.refused: list[tuple[Pod, list[PodDisruptionBudget]]] = []
        """The pods that are never let go, each with the budgets that refuse."""
        self.delayed: set[Key] = set()
        """The budgets that made some pod wait."""
        earlier_preemptions = len(world.journal.preemptions)
        self._evict(pods)
        self.successors = {
            pod: successor
            for pod, controller in self.controllers.items()
            if (successor := controller.successors.get(pod.uid))
        }
        # A terminating pod needs no room again, unless its replacement has waited for its name.
        moving = (
            p for p in pods if p in self.successors or not (p.terminating or stays_with_node(p))
        )
        self.moves = {pod: self._move(pod) for pod in moving}
        names = {new.key: old.key for old, new in self.successors.items()}
        self.preemptions = [
            renamed(each, names) for each in world.journal.preemptions[earlier_preemptions:]
        ]
        victims = zip(self.preemptions, world.journal.victims[earlier_preemptions:], strict=True)
        self.harmless = {
            each for each, pod in victims if not each.broken_budgets and is_placeholder(world, pod)
        }
        """The preemptions of placeholder pods."""

    @property
    def fits(self) -> bool:
        nodes = (self.moves[pod].node for pod in self.successors)
        have_moved = all(node and node not in self.nodes for node in nodes)
        return have_moved and self.harmless.issuperset(self.preemptions)

    def fails_in_any_order(self) -> bool:
        """Whether a replacement is kept off every node by more than the other pods there."""
        world = self.world
        stuck = (world.api.current(new) for new in self.successors.values())
        by_owner = {pod.metadata.controller: pod for pod in stuck if pod and not pod.node_name}
        for pod in islice(by_owner.values(), _STUCK_PODS_CHECKED):
            found = world.wait(dry_run(world.scheduler, pod))
            if not (isinstance(found, str) or found.diagnosis.resolvable.any()):
                return True
        return False

    def _evict(self, pods: list[Pod]) -> None:
        world = self.world
        # Pods under the same budgets fare alike, so once one is refused the rest need not ask.
        waiting: dict[Hashable, deque[Pod]] = {}
        for pod in pods:
            if not self._try_to_evict(pod):
                budgets = tuple(map(key_of, world.eviction.guarding_budgets(pod)))
                waiting.setdefault((budgets, is_ready(pod)), deque()).append(pod)
                self.delayed.update(budgets)
        world.settle("Placing evicted pods")
        while waiting:
            left = sum(map(len, waiting.values()))
            for queue in waiting.values():
                while queue and self._try_to_evict(queue[0]):
                    queue.popleft()
            waiting = {key: queue for key, queue in waiting.items() if queue}
            if sum(map(len, waiting.values())) == left:
                break
            world.settle("Placing evicted pods")
        # Whether there would be room for the refused pods is worth knowing too.
        self.refused = [
            (p, world.eviction.guarding_budgets(p)) for queue in waiting.values() for p in queue
        ]
        for pod, _ in self.refused:
            self._try_to_evict(pod, force=True)
        world.settle("Placing evicted pods")

    def _try_to_evict(self, pod: Pod, *, force: bool = False) -> bool:
        """False if the pod is still there."""
        world = self.world
        if (current := world.api.current(pod)) is None:
            return True
        if stays_with_node(pod):  # Its controller will put it back, and that does no harm.
            world.api.remove(POD, current)
        elif force:
            world.end_pod(current, "drained")
        elif not world.eviction.request(current):
            return False
        world.reconcile()
        return True

    def _move(self, pod: Pod) -> Move:
        node, message = None, "no controller would replace it"
        if successor := self.successors.get(pod):
            message = "its replacement is deleted in its turn"
            if current := self.world.api.current(successor):
                node = current.node_name or None
                message = "" if node else self.world.why_pending(current)
        elif pod in self.controllers:
            message = "its replacement is not created"
        return Move(pod.namespace, pod.name, pod.node_name, node, message)
