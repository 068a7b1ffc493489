"""Karpenter's objects in the input, the nodes on their way, and the nodes of a plan."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from bayplan._manifests.catalog import (
    DAEMON_SET,
    EC2_NODE_CLASS,
    KARPENTER_POOL,
    NODE_CLAIM,
    resource_of,
)
from bayplan._manifests.instance_types import CAPACITY_TYPE
from bayplan._manifests.karpenter import POOL_LABEL, Ec2NodeClass, KarpenterPool, NodeClaim, read
from bayplan._manifests.manifest import Manifest, as_stored, error_context
from bayplan._objects import NODE, ZONE, Kind, Labels, NodeObject, Pod, Taint, dig
from bayplan._objects.node import INSTANCE_TYPE, instance_type_of, zone_of
from bayplan._objects.pod_facts import stays_with_node
from bayplan._objects.quantity import in_units
from bayplan._objects.taints import untolerated
from bayplan._wording import counted, some
from bayplan._world.journal import LaunchedNode
from bayplan._world.world import World

from ..autoscaler import Autoscaler, Launch, ScaleUp, Ware
from ..node_templates import NodeTemplate
from ..nodes import NodeController
from ..workloads import WorkloadManager
from .hosts import Host, Options
from .offers import ALIASES, LaunchablePool, Market, Offers
from .packing import PackingRound, Supply

_INITIALIZED = "karpenter.sh/initialized"
_READY = {"karpenter.sh/registered": "true", _INITIALIZED: "true"}
_PASSING_TAINTS = (
    *("node.kubernetes.io/not-ready", "node.cloudprovider.kubernetes.io/uninitialized"),
    *("karpenter.sh/unregistered", "readiness.k8s.io/"),
)
_NO_TYPES = "no instance type is known: give --instance-types"
_BLANK = NODE.convert({"metadata": {"name": ""}})


class Karpenter(Autoscaler):
    """The input is read when a plan is first asked for."""

    name = "Karpenter"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._deleted: set[str] = set()
        """Nodes that their claims must not bring back."""
        self._capacities: dict[str, Mapping[str, int]] = {}
        self._available: (
            tuple[Callable[[NodeObject], bool], dict[LaunchablePool, Offers]] | None
        ) = None

    @cached_property
    def is_present(self) -> bool:
        nodes = self.api.objects[NODE].values()
        return bool(self._manifests(KARPENTER_POOL)) or any(POOL_LABEL in n.labels for n in nodes)

    def has_limit(self, pool: str) -> bool:
        own = self._pools[pool]
        using = (own.market.by_size(name, capacity=True).at_least(1) for name in own.limits)
        return "nodes" in own.limits or any(not own.offers & ~offers for offers in using)

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        super().changed(kind, old, new)
        if kind is NODE and new is None:
            self._deleted.add(old.name)

    async def plan(self, pods: Sequence[Pod]) -> ScaleUp:
        if why := self._why_blind():
            return ScaleUp(unknown=why)
        usage = self._usage(coming := list(self._coming()))
        supplies = [
            Supply(pool, offers, usage[pool.name], self.unused_names(pool.name))
            for pool, offers in self._available_offers().items()
        ]
        packing = PackingRound(self.world, supplies, coming, pods)
        used = set(packing.nodes.values())
        awaited = [node for node in coming if node.name in used]
        launches = [*(Launch((n, []), None) for n in awaited), *map(self._launch, packing.planned)]
        pools = {each.record.pool: None for each in launches if each.record}
        doubts = [doubt for name in pools for doubt in self._doubts(self._pools[name])]
        if names := some([node.name for node in awaited]):
            doubts.append(f"Karpenter has launched {names}, which it is assumed will become ready")
        return ScaleUp(launches, packing.nodes, packing.refusals, doubts)

    def wares(self) -> Iterator[Ware]:
        def launch(pool: LaunchablePool, offer: Offers, name: str) -> Launch:
            return self._launch(Host(name, pool.spec.taints, Options({}, pool, offers=offer)))

        usage = self._usage(self._coming())
        for pool, offers in self._available_offers().items():
            for index, (labels, size, price) in enumerate(pool.market.offers):
                if offers >> index & 1:
                    uses, used = {**size.capacity, "nodes": 1}, usage[pool.name]
                    limits = {r: (uses.get(r, 0), n - used[r]) for r, n in pool.limits.items()}
                    make = partial(launch, pool, 1 << index)
                    yield Ware(pool.name, labels, size.allocatable, price, limits, make)

    def caveats(self) -> Iterator[str]:
        types = self.world.inventory.instance_types
        if not (types.given or self._why_blind()):
            count = counted(len(types.known), "instance type")
            yield (
                f"Karpenter is taken to choose among the {count} of the cluster's nodes, in their "
                "zones. It may have others: see --instance-types"
            )
        if any(set(pool.market.by_label(ZONE)) == {None} for pool in self._pools.values()):
            yield "nothing in the input names a zone, so Karpenter's nodes are in none"

    def _why_blind(self) -> str:
        inventory = self.world.inventory
        if self._pools:
            return "" if inventory.instance_types.known else _NO_TYPES
        coverage = inventory.coverage
        if coverage and (resource := resource_of(KARPENTER_POOL)) not in coverage.listed:
            why = coverage.unread.get(resource, "not in the snapshot")
            return f"{resource} could not be read ({why})"
        return "the input has none of its NodePools"

    def _doubts(self, pool: LaunchablePool) -> Iterator[str]:
        """What may make the pool's new nodes less use than they seem."""
        reference, about = pool.spec.node_class_ref, f"Karpenter's NodePool {pool.name}"
        if reference.kind != "KWOKNodeClass" and not self._node_class_of(reference):
            known = "in the input" if reference.kind == EC2_NODE_CLASS.kind else "read by bayplan"
            node_class = f"{reference.kind} {reference.name}".strip() or "node class"
            yield (
                f"the {node_class} of {about} is not {known}, so its nodes are taken to have "
                "default kubelet settings"
            )
        controllers = self.world.controller(WorkloadManager).daemon_controllers()
        left = list(pool.spec.startup_taints)
        for each in controllers if left else ():
            left = untolerated(left, each.sample_pod().spec.tolerations)
        for taint in left:
            yield (
                f"the startup taint {taint} of {about} is taken to be removed, though no DaemonSet "
                "in the input tolerates it"
            )
        inventory = self.world.inventory
        if not (controllers or inventory.knows_all(DAEMON_SET)) and any(
            map(stays_with_node, inventory.pods.values())
        ):
            yield "the input has no DaemonSets, so Karpenter's nodes seem roomier than they are"

    # The input

    def _manifests(self, kind: Kind[Any]) -> Collection[Manifest]:
        return self.world.inventory[self.world.inventory.catalog.canonical(kind)]

    @cached_property
    def _node_classes(self) -> dict[str, Ec2NodeClass]:
        return {each.name: read(each, Ec2NodeClass) for each in self._manifests(EC2_NODE_CLASS)}

    def _node_class_of(self, reference: Any) -> Ec2NodeClass | None:
        is_ec2 = reference.kind == EC2_NODE_CLASS.kind
        return self._node_classes.get(reference.name) if is_ec2 else None

    @cached_property
    def _pools(self) -> dict[str, LaunchablePool]:
        """In the order in which they are tried: by weight, and then by name, both descending."""
        inventory = self.world.inventory
        given = [read(each, KarpenterPool) for each in self._manifests(KARPENTER_POOL)]
        given.sort(key=lambda each: (each.spec.weight, each.metadata.name), reverse=True)
        nodes = [
            *self.api.objects[NODE].values(),
            *filter(None, (m.decoded for m in inventory[NODE])),
        ]
        required = (r for each in given for r in each.spec.template.spec.requirements)
        zones = {zone for r in required if (r.key, r.operator) == (ZONE, "In") for zone in r.values}
        zones |= {zone_of(node.labels) for node in nodes} - {""}
        markets, pools, types = {}, {}, inventory.instance_types.known.values()
        for each in given:
            if (reference := each.spec.template.spec.node_class_ref) not in markets:
                node_class = self._node_class_of(reference)
                markets[reference] = Market(
                    types, reference.group, node_class, sorted(zones), nodes
                )
            why_idle = each.why_idle
            is_known = reference.kind == EC2_NODE_CLASS.kind and inventory.knows_all(EC2_NODE_CLASS)
            if is_known and reference.name not in self._node_classes:
                why_idle = f"names the EC2NodeClass {reference.name}, which does not exist"
            pools[each.metadata.name] = LaunchablePool(each, markets[reference], why_idle)
        return pools

    @cached_property
    def _claims(self) -> tuple[NodeClaim, ...]:
        """Those whose machines have been launched, but whose nodes are not ready yet."""
        claims = (read(each, NodeClaim) for each in self._manifests(NODE_CLAIM))
        launched = (c for c in claims if c.status.allocatable and not c.metadata.deletion_timestamp)
        return tuple(sorted(launched, key=lambda claim: claim.metadata.name))

    def _available_offers(self) -> dict[LaunchablePool, Offers]:
        """A what-if that removes a zone, say, also keeps new nodes out of it."""
        is_removed = self.world.controller(NodeController).is_removed
        if self._available is None or self._available[0] != is_removed:
            self._available = is_removed, dict.fromkeys(self._pools.values(), 0)
            for pool in (each for each in self._pools.values() if not each.why_idle):
                own = Options({}, pool).own_labels()
                nodes = (replace(_BLANK, labels={**own, **e.labels}) for e in pool.market.offers)
                gone = sum(1 << index for index, node in enumerate(nodes) if is_removed(node))
                self._available[1][pool] = pool.offers & ~gone
        return self._available[1]

    def _usage(self, coming: Iterable[NodeObject]) -> dict[str, Counter[str]]:
        """What counts against each pool's limits."""
        usage = {name: Counter[str]() for name in self._pools}
        joined = {node.name: node.object for node in self.world.scheduler.cluster.nodes}
        for node in (joined | {node.name: node for node in coming}).values():
            if (pool := self._pools.get(node.labels.get(POOL_LABEL, ""))) and pool.limits:
                usage[pool.name].update({**self._capacity(node, pool), "nodes": 1})
        return usage

    def _capacity(self, node: NodeObject, pool: LaunchablePool) -> Mapping[str, int]:
        """Limits go by capacity, which the scheduler does not keep."""
        if node.name not in self._capacities:
            if not (manifest := self.world.inventory.manifests[NODE].get(("", node.name))):
                offers = pool.market.by_label(INSTANCE_TYPE).get(instance_type_of(node.labels))
                return pool.market.cheapest(offers).size.capacity if offers else node.allocatable
            with error_context(manifest):
                given = dig(as_stored(manifest), "status", "capacity") or {}
                self._capacities[node.name] = {**node.allocatable, **in_units(given, "capacity")}
        return self._capacities[node.name]

    # Nodes

    def _coming(self) -> Iterator[NodeObject]:
        """The nodes of NodeClaims that are on their way, as they will be once they are ready."""
        for claim in self._claims:
            name = claim.status.node_name or claim.metadata.name
            sizes = in_units(claim.status.allocatable, "allocatable")
            if joined := self.world.scheduler.cluster.node(name):
                if _INITIALIZED not in joined.labels:
                    yield self._initialized(joined.object, claim, sizes)
            elif not (claim.status.node_name or name in self._deleted or self.api.find(NODE, name)):
                self._capacities[name] = sizes | in_units(claim.status.capacity, "capacity")
                node = self._node(name, claim.metadata.labels, claim.spec.taints, sizes)
                if not self.world.controller(NodeController).is_removed(node):
                    yield node

    def _initialized(self, node: NodeObject, claim: NodeClaim, sizes: dict[str, int]) -> NodeObject:
        """Its startup taints are gone, and its device plugins have registered."""
        passing = {(each.key, each.effect) for each in claim.spec.startup_taints}
        taints = [t for t in node.taints if (t.key, t.effect) not in passing]
        taints = [t for t in taints if not t.key.startswith(_PASSING_TAINTS)]
        sizes |= {resource: size for resource, size in node.allocatable.items() if size}
        ready = self._node(node.name, node.labels, taints, sizes)
        labels = {**node.labels, **_READY}
        metadata = replace(node.metadata, labels=labels)
        return replace(ready, labels=labels, unschedulable=node.unschedulable, metadata=metadata)

    def _launch(self, host: Host) -> Launch:
        options, pool = host.options, host.options.pool
        assert pool
        offer = pool.market.cheapest(options.offers)
        labels = {**options.own_labels(), **offer.labels}
        labels |= {
            key: labels[ALIASES[key]] for key in pool.market.aliases if ALIASES[key] in labels
        }
        node = self._node(host.name, labels, host.taints, offer.size.allocatable)
        record = LaunchedNode(
            host.name,
            self.name,
            pool.name,
            labels[INSTANCE_TYPE],
            labels.get(ZONE),
            labels[CAPACITY_TYPE],
            offer.price,
        )
        return Launch((node, []), record)

    def _node(
        self, name: str, labels: Labels, taints: Sequence[Taint], allocatable: Mapping[str, int]
    ) -> NodeObject:
        template = NodeTemplate({**labels, **_READY}, allocatable, tuple(taints))
        return template.new_node(name, self.world.inventory.whole)[0]
