"""What a plan may change: the pods that may move, and the nodes that may go."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from statistics import median
from typing import Literal

import numpy as np

from bayplan._cluster import Floats, Mask, Nodes
from bayplan._controllers.disruption import DisruptionController
from bayplan._controllers.nodes import NodeController
from bayplan._controllers.workloads import WorkloadManager
from bayplan._manifests.catalog import KARPENTER_POOL
from bayplan._manifests.karpenter import KarpenterPool, read
from bayplan._objects import UNSCHEDULABLE_TAINT, VOLUME, Labels, Pod, volume_node_affinity
from bayplan._objects.pod_facts import stays_with_node
from bayplan._objects.taints import untolerated
from bayplan._wording import counted
from bayplan._world.api import key_of
from bayplan._world.world import World

from ..drain.concerns import allowance
from ..drain.run import cordon
from ..node_selection import NodeSelection
from ..steps import can_be_steered
from .offers import NodeOffer
from .records import Hold
from .rehearsal import Rehearsal

_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_VETOES = {
    "karpenter.sh/do-not-evict": "true",
    "karpenter.sh/do-not-consolidate": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
}


@dataclass(frozen=True, kw_only=True)
class Request:
    selection: NodeSelection | None = None
    steer: bool = False
    max_moves: float = inf
    keep_spare: Literal["zone", "node"] | None = None
    autoscale: bool = False
    seed: int = 0


@dataclass
class Proposal:
    freed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    moves: list[tuple[Pod, str]] = field(default_factory=list)
    """Only a steered plan has any."""
    holds: dict[str, Hold] = field(default_factory=dict)
    """Why the other nodes that might have gone do not."""


def prepare(world: World) -> None:
    """Pods that are Pending take the room that there is, before a plan counts on it."""
    world.settle("Placing pending pods")
    world.when_idle.clear()  # A plan adds no node unless it says so.
    if launched := [each.name for each in world.journal.launched]:
        cordon(world, launched)
        world.warnings.add(
            f"{counted(len(launched), 'node')} would first be launched for Pending pods. The plan "
            "leaves such nodes alone, and counts them both before and after"
        )
    world.controller(DisruptionController).follow()


class PlanScope:
    """Arrays have an entry for each of `names`."""

    def __init__(self, world: World, request: Request, offers: Mapping[str, NodeOffer]) -> None:
        """The nodes of `offers` have joined `world`, but exist only if a plan adds them."""
        self.world, self.request, self.rehearsal = world, request, Rehearsal(world)
        nodes, controller = list(world.scheduler.cluster.nodes), world.controller(NodeController)
        self.names = [node.name for node in nodes]
        self.row_of = dict(world.scheduler.cluster.row_of)
        self.is_new = self.mask(offers)
        unborn = {*offers, *(each.name for each in world.journal.launched)}
        self.selected = {
            node.name: None
            for node in nodes
            if node.name not in unborn
            and (request.selection is None or node.object in request.selection)
        }
        self.prices = {n.name: p for n in nodes if (p := controller.price_of(n.object)) is not None}
        usual = median(self.prices.values()) if self.prices else 1
        # Even a node that costs nothing is better gone.
        self.cost: Floats = np.array([self.prices.get(n, usual) for n in self.names]).clip(1e-4)
        self.limits = list(self._pool_limits(offers))
        """As `Problem.limits`, each with what it holds a node by."""
        self.holds = defaultdict[str, list[Hold]](list)
        self.movable: dict[str, list[Pod]] = {name: [] for name in self.names}
        self.pinned: set[str] = set()
        """The keys of the pods that turned out not to be movable after all."""
        for name, volume in _local_volumes(world):
            self.holds[name].append(volume)
        for node in nodes:
            if any(label in node.labels for label in _CONTROL_PLANE):
                self.holds[node.name].append(Hold("ControlPlane", "it is of the control plane"))
            if veto := _veto(node.annotations):
                self.holds[node.name].append(Hold("DoNotDisrupt", f"the node has {veto}"))
            for pod in node.pods:
                if hold := self._hold_of(pod):
                    self.holds[node.name].append(hold)
                elif not (stays_with_node(pod) or pod.terminating or veto or node.name in unborn):
                    self.movable[node.name].append(pod)

    def mask(self, names: Collection[str]) -> Mask:
        mask = np.zeros(len(self.names), np.bool_)
        mask[[self.row_of[name] for name in names]] = True
        return mask

    def in_use(self, proposal: Proposal) -> Mask:
        return ~(self.is_new | self.mask(proposal.freed)) | self.mask(proposal.added)

    def pods_to_move(self, proposal: Proposal) -> list[Pod]:
        return [pod for name in proposal.freed for pod in self.movable[name]]

    def cost_of(self, proposal: Proposal) -> float:
        return round(float(self.cost @ self.in_use(proposal)), 9)

    @property
    def candidates(self) -> list[str]:
        return [name for name in self.selected if name not in self.holds]

    def unused_offers(self, proposal: Proposal) -> list[str]:
        return [self.names[row] for row in (self.is_new & ~self.in_use(proposal)).nonzero()[0]]

    def broken_limit(self, in_use: Mask) -> Hold | None:
        broken = (hold for hold, (weights, most) in self.limits if weights @ in_use > most)
        return next(broken, None)

    def too_many_moves(self, planned: int, more: int) -> Hold | None:
        if planned + more <= self.request.max_moves:
            return None
        return Hold("MaxMoves", f"it would take {counted(more, 'more move')}, beyond --max-moves")

    def hold(self, node: str, hold: Hold) -> None:
        if hold not in self.holds[node]:
            self.holds[node].append(hold)
        if hold.pod:
            self.pinned.add(hold.pod)
            self.movable[node] = [pod for pod in self.movable[node] if pod.key != hold.pod]

    def _pool_limits(
        self, offers: Mapping[str, NodeOffer]
    ) -> Iterator[tuple[Hold, tuple[Floats, float]]]:
        pools, inventory = self.world.controller(NodeController).pools, self.world.inventory
        minimums = {pool: bounds.min for pool, bounds in pools.bounds.items()}
        for manifest in inventory[inventory.catalog.canonical(KARPENTER_POOL)]:
            minimums.setdefault(manifest.name, read(manifest, KarpenterPool).spec.replicas or 0)
        for pool, least in minimums.items():
            members = self.mask([n for n in pools.members[pool] if n in self.row_of]).astype(float)
            size = float(members @ ~self.is_new)
            why = f"pool {pool} has a minimum of {counted(least, 'node')}"
            yield Hold("PoolMinimum", why), (-members, -min(least, size))
        # New nodes come before old ones go, so they must fit under a limit beside those.
        limits: dict[str, tuple[Floats, float]] = {}
        for name, (ware, *_) in offers.items():
            for resource, (uses, left) in ware.limits.items():
                why = f"pool {ware.pool} has a limit on {resource}"
                weights, _ = limits.setdefault(why, (np.zeros(len(self.names)), 1))
                weights[self.row_of[name]] = uses / max(left, 1) / (1 + 1e-12)
        yield from ((Hold("Unschedulable", why), limit) for why, limit in limits.items())

    def _hold_of(self, pod: Pod) -> Hold | None:
        """What can be told without evicting the pod. `playing` finds the rest."""
        world = self.world
        if pod.terminating:
            return None
        if veto := _veto(pod.metadata.annotations):
            return Hold("DoNotDisrupt", f"a pod has {veto}", pod.key)
        if stays_with_node(pod):
            return None
        if world.controller(WorkloadManager).controller_of(pod) is None:
            return Hold("NoController", "nothing would replace a pod", pod.key)
        gang = world.scheduler.gangs.members.gang_of(pod)
        if gang and gang.disruption != "single" and len(gang.members) > 1:
            return Hold("Gang", f"to evict a member could stop all of {gang.name}", pod.key)
        budgets = world.eviction.guarding_budgets(pod)
        names = ["{}/{}".format(*key_of(each)) for each in budgets]
        if len(names) > 1:
            return Hold("Budget", f"{' and '.join(sorted(names))} overlap on a pod", pod.key)
        if budgets and budgets[0].status.disruptions_allowed <= 0:
            return Hold("Budget", f"{names[0]} {allowance(budgets[0])}", pod.key)
        new = self.rehearsal.replacement(pod)
        if new.refusal:
            return Hold("Admission", f"a replacement is refused: {new.refusal.message}", pod.key)
        if new.pod.node_name or not untolerated([UNSCHEDULABLE_TAINT], new.pod.spec.tolerations):
            cause = "names the node" if new.pod.node_name else "tolerates the cordon"
            return Hold("ComesBack", f"a replacement {cause}", pod.key)
        if self.request.steer and not can_be_steered(new.pod):
            return Hold("NotSteerable", "taints cannot steer a pod to one node", pod.key)
        return None


def _local_volumes(world: World) -> Iterator[tuple[str, Hold]]:
    """Their data would go with the node, even if no pod uses it just now."""
    nodes = Nodes(world.scheduler.cluster)
    for volume in world.api.objects[VOLUME].values():
        if (claim := volume.spec.claim_ref) and volume.spec.node_affinity.required:
            reach = volume_node_affinity(volume)
            keys = (each.key for term in reach.terms for each in term.labels.requirements)
            is_zonal = any("zone" in key or "region" in key for key in keys)
            if not is_zonal and len(names := nodes.names[nodes.matches(reach)]) == 1:
                message = f"the volume of claim {claim.namespace}/{claim.name} is on the node"
                yield str(names[0]), Hold("PinnedVolume", message)


def _veto(annotations: Labels) -> str:
    # Karpenter also takes a duration. A plan may be carried out at any time, so that counts too.
    if annotations.get(_DO_NOT_DISRUPT, "false") != "false":
        return _DO_NOT_DISRUPT
    return next((f"{k}: {v}" for k, v in _VETOES.items() if annotations.get(k) == v), "")
