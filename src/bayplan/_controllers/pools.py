"""The pools that can be given more nodes, by name.

- `general`: a NodePool of the input, or else the nodes that a provider's label puts in one pool.
- `general/m6i.large`: a new pool like that one, on another instance type.
- `m6i.large`: a new pool of that type, with no labels or taints of its own.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count

from msgspec import structs

from bayplan._errors import InputError
from bayplan._kubelet.machine import DISK
from bayplan._manifests.instance_types import InstanceType, capacity_type_of
from bayplan._manifests.instance_types.instance_type import ARCH
from bayplan._manifests.manifest import error_context
from bayplan._manifests.nodepool import POOL_LABEL, Bounds, NodePool
from bayplan._objects import ZONE, Labels, NodeObject
from bayplan._objects.node import instance_type_of, pool_of, zone_of
from bayplan._objects.quantity import spelt
from bayplan._wording import did_you_mean, some
from bayplan._world.world import World

from .node_templates import NewNode, NodeTemplate, commonest_by_zone, shape_of, template_like


class Pools:
    def __init__(self, world: World, is_taken: Callable[[str], bool]) -> None:
        self._world, self._is_taken = world, is_taken
        self.described: dict[str, NodePool] = {}
        self.bounds: dict[str, Bounds] = {}
        """Of the pools that Cluster Autoscaler sizes."""
        self.members: defaultdict[str, list[str]] = defaultdict(list)
        """The names of each pool's nodes in order, those that were removed too."""
        self._models: defaultdict[str, dict[str, NodeObject]] = defaultdict(dict)
        """Each pool's nodes as the input has them."""
        self._templates: dict[str, dict[str, NodeTemplate]] = {}
        """By pool and zone."""
        self._likenesses: dict[tuple[object, ...], NodeTemplate] = {}
        self._zone_sizes: dict[str, Counter[str]] = {}
        self._next_index = Counter[str]()
        self._new_pools: dict[str, str] = {}
        """The names of the pools of another instance type, by the label that their nodes have."""

    def describe(self, pools: Mapping[str, NodePool]) -> None:
        self.described |= pools
        self.bounds |= {name: b for name, pool in pools.items() if (b := pool.spec.autoscaling)}

    def set_bounds(self, pool: str, bounds: Bounds) -> None:
        self.warn_of_guesses(pool)
        self.bounds[pool] = bounds

    def note(self, node: NodeObject, *, is_model: bool) -> None:
        """The node joins. New ones are made in the likeness of those that are models."""
        if pool := self.name_of(node):
            if node.name not in self._models.get(pool, ()):
                self.members[pool].append(node.name)
            if is_model:
                self._models[pool][node.name] = node

    @property
    def names(self) -> list[str]:
        """Those that the input has."""
        return sorted({*self.described, *self._models})

    def name_of(self, node: NodeObject) -> str:
        """The node's pool, if it has one. A NodePool hides a provider's pool of the same name."""
        if own := node.labels.get(POOL_LABEL):
            return self._new_pools.get(own, own)
        return "" if (pool := pool_of(node.labels)) in self.described else pool

    def zones(self, pool: str) -> list[str]:
        """One that has no zones has the zone ""."""
        if described := self.described.get(pool):
            return [*dict.fromkeys(described.spec.zones)] or [described.spec.labels.get(ZONE, "")]
        return list(self._templates_of(pool))

    def warn_of_guesses(self, pool: str) -> None:
        """For a pool that is to grow."""
        if pool in self.described:
            return
        new, warn = self._templates_of(pool).values(), self._world.warnings.add
        own = list(self._models.get(pool, {}).values())
        if len(set(map(shape_of, own))) > 1:
            chosen = some(sorted({_machine(each.labels, each.allocatable) for each in new}))
            warn(
                f"pool {pool} has several kinds of node, so new ones are of its commonest, "
                f"{chosen}; name another as {pool}/TYPE"
            )
        arch = next(iter(new)).labels.get(ARCH)
        in_use = (n.labels.get(ARCH, arch) for each in self._models.values() for n in each.values())
        if not own and self._models and arch not in in_use:
            warn(f"no node is {arch} yet, and the pods' images are taken to run on pool {pool}")

    def samples(self, pool: str) -> list[NodeObject]:
        """A node of each of its zones, only to look at."""
        described = self.described.get(pool)
        name = described.node_name(self._next_index[pool]) if described else f"{_slug(pool)}-new"
        return [self.node_named(name, pool, zone)[0] for zone in self.zones(pool)]

    def node_named(self, name: str, pool: str, zone: str) -> NewNode:
        """Unlike `next_node`, this changes nothing."""
        inventory, objects = self._world.inventory, []
        if not (described := self.described.get(pool)):
            return self._templates_of(pool)[zone].new_node(name, inventory.whole)
        with error_context(f"NodePool {pool}"):
            for document in described.documents((*described.spec.zones, zone).index(zone), name):
                kind = inventory.catalog.find(document["apiVersion"], document["kind"])
                assert kind
                objects.append((kind, kind.convert(document, kind in inventory.whole)))
        return objects[0][1], objects[1:]

    def capacity_of(self, node: NodeObject) -> Mapping[str, int]:
        """Its allocatable, if neither its NodePool nor its instance type tells."""
        if described := self.described.get(self.name_of(node)):
            return described.machine.capacity
        known = self._world.inventory.instance_types.known.get(instance_type_of(node.labels))
        return known.size().capacity if known else node.allocatable

    def next_node(self, pool: str, zone: str | None) -> NewNode:
        """Without a zone, a NodePool takes its zones in turn, and others fill their emptiest."""
        if described := self.described.get(pool):
            return self._next_described(described, zone)
        templates = self._templates_of(pool)
        if pool not in self._zone_sizes:
            models = self._models.get(pool, {}).values()
            self._zone_sizes[pool] = Counter(zone_of(node.labels) for node in models)
        sizes = self._zone_sizes[pool]
        zone = min(templates, key=sizes.__getitem__) if zone is None else zone
        sizes[zone] += 1
        return self._made(pool, templates[zone])

    def node_like(self, node: NodeObject) -> NewNode:
        pool, zone = self.name_of(node), zone_of(node.labels)
        models, described = self._models.get(pool, {}), self.described.get(pool)
        is_as_described = described and node.allocatable == described.machine.allocatable
        if is_as_described and zone in self.zones(pool):
            return self.next_node(pool, zone)
        if (key := (pool or node.name, zone, shape_of(node))) not in self._likenesses:
            peers = list(({node.name: node} | models).values())
            self._likenesses[key] = template_like(models.get(node.name, node), peers, self._world)
        return self._made(pool or node.name, self._likenesses[key])

    def apart_from_base(self, node: NodeObject) -> NodeObject:
        """A node of `general/m6i.large` without the label that says that it is of `general`."""
        base = self._new_pools.get(node.labels.get(POOL_LABEL, ""), "").rpartition("/")[0]
        if not base:
            return node
        return structs.replace(node, labels={k: v for k, v in node.labels.items() if v != base})

    def _next_described(self, pool: NodePool, zone: str | None) -> NewNode:
        zones = pool.spec.zones or ("",)
        assert zone in (None, *self.zones(pool.name))
        index = next(
            index
            for index in count(self._next_index[pool.name])
            if not self._is_taken(pool.node_name(index))
            if zones[index % len(zones)] in ("", zone) or zone is None
        )
        self._next_index[pool.name] = index + 1
        return self.node_named(pool.node_name(index), pool.name, zones[index % len(zones)])

    def _made(self, pool: str, template: NodeTemplate) -> NewNode:
        prefix = f"{_slug(pool)}-new"
        while self._is_taken(name := f"{prefix}-{self._next_index[prefix]}"):
            self._next_index[prefix] += 1
        self._next_index[prefix] += 1
        return template.new_node(name, self._world.inventory.whole)

    def _templates_of(self, pool: str) -> dict[str, NodeTemplate]:
        if pool not in self._templates:
            is_own = pool in self._models or pool in self.described
            self._templates[pool] = self._own_templates(pool) if is_own else self._typed(pool)
        return self._templates[pool]

    def _own_templates(self, pool: str) -> dict[str, NodeTemplate]:
        nodes = self.samples(pool) if pool in self.described else [*self._models[pool].values()]
        models = commonest_by_zone(nodes)
        return {zone: template_like(model, nodes, self._world) for zone, model in models.items()}

    def _typed(self, pool: str) -> dict[str, NodeTemplate]:
        base, _, name = pool.rpartition("/")
        known = self._world.inventory.instance_types.known
        if not (base in self.names if base else name in known):
            others, close = some(self.names, 8), did_you_mean(base or name, [*self.names, *known])
            advice = f"it has {others}" if others else "describe one in a file and add it with -f"
            raise InputError(f"the input has no pool named {base or name!r}: {advice}{close}")
        if name not in known:
            raise InputError(
                f"the instance type {name!r} is not known: no node has it, and no file of "
                f"--instance-types describes it{did_you_mean(name, known)}"
            )
        instance_type, label, templates = known[name], _slug(pool), {}
        while self._new_pools.get(label, pool) != pool or label in self.members:
            label += "x"
        models = self._templates_of(base) if base else self._plain(instance_type)
        for zone, each in models.items():
            sold = {one[:2] for one in instance_type.offerings_in([zone])}
            kind = capacity_type_of(each.labels)
            if any(kind == other and zone in ("", where) for where, other in sold):
                made = each.of_type(instance_type, self._allocatable(base, each, instance_type))
                templates[zone] = replace(made, labels={**made.labels, POOL_LABEL: label})
        if not templates:
            where = f"the zones and capacity type of pool {base}" if base else "the cluster's zones"
            raise InputError(f"the instance type {name} is not known to be sold in {where}")
        self._new_pools[label] = pool
        return templates

    def _plain(self, instance_type: InstanceType) -> dict[str, NodeTemplate]:
        """In the cluster's zones or, if it has none, wherever the type is sold."""
        sold = sorted({each.zone for each in instance_type.offerings})
        return self._places or {z: NodeTemplate({ZONE: z} if z else {}, {}) for z in sold}

    @cached_property
    def _places(self) -> dict[str, NodeTemplate]:
        """For each zone of the cluster, a template with only the labels that say where it is."""
        nodes = (node for models in self._models.values() for node in models.values())
        by_zone = {zone_of(node.labels): node.labels for node in nodes}
        return {
            zone: NodeTemplate({k: v for k, v in labels.items() if re.search("zone|region", k)}, {})
            for zone, labels in sorted(by_zone.items())
            if zone
        }

    def _allocatable(self, base: str, old: NodeTemplate, new: InstanceType) -> dict[str, int]:
        """The new type's, with what the pool sets whatever its type: its disk and its kubelet."""
        size = new.size()
        sizes = dict(size.allocatable)
        if DISK in old.allocatable:
            sizes[DISK] = old.allocatable[DISK]
        was = self._world.inventory.instance_types.given.get(instance_type_of(old.labels))
        if was and (pods := old.allocatable.get("pods", 0)) < was.size().allocatable["pods"]:
            sizes["pods"] = min(pods, sizes["pods"])
        if (described := self.described.get(base)) and described.spec.kubelet:
            left = replace(described.machine, size=size.capacity).allocatable
            sizes |= {name: min(sizes[name], left[name]) for name in ("cpu", "memory", "pods")}
        return sizes


def _slug(pool: str) -> str:
    """Fit to begin a node's name."""
    return re.sub(r"[^a-z0-9]+", "-", pool.lower())[:50].strip("-") or "pool"


def _machine(labels: Labels, allocatable: Mapping[str, int]) -> str:
    size = instance_type_of(labels) or f"{spelt('cpu', allocatable.get('cpu', 0))} cpu"
    return f"{size} ({capacity_type_of(labels)})"
