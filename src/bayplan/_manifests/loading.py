"""The way from sources to an `Input`, step by step."""

import gc
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any

import msgspec

from bayplan._documents import Entry, entry_of, read_entries
from bayplan._errors import InputError
from bayplan._manifests.catalog import DAEMON_SET, NODE_POOL, Catalog
from bayplan._manifests.controllers import Controllers
from bayplan._manifests.decoding import as_stored, decode, namespace_named
from bayplan._manifests.input import Input
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.likeness import could_have_made
from bayplan._manifests.limits import MAX_MADE_PODS, MAX_POOL_NODES
from bayplan._manifests.manifest import Key, blame
from bayplan._manifests.nodepool import NodePool
from bayplan._manifests.ownership import Ownership
from bayplan._manifests.pods import Made, PodFactory
from bayplan._manifests.review import review
from bayplan._manifests.storage import Storage
from bayplan._manifests.warnings import Warnings
from bayplan._objects import (
    DISRUPTION_BUDGET,
    KINDS,
    NAMESPACE,
    NODE,
    POD,
    VOLUME_CLAIM,
    Kind,
    Pod,
)

Source = str | os.PathLike[str] | Mapping[str, Any]
"""A file, a folder or `-`; or an object or List that is already parsed."""


def load(
    sources: Iterable[Source],
    *,
    cluster: Iterable[tuple[str, str, bytes | memoryview]] = (),
    namespace: str = "default",
    extra_kinds: Iterable[Kind[Any]] = (),
    whole: Iterable[Kind[Any]] = (),
    scale: Mapping[str, int] = MappingProxyType({}),
) -> Input:
    """Read `sources` on top of `cluster`, the version, kind and JSON of a live cluster's objects.

    Objects that name no namespace are in `namespace`. `extra_kinds` are decoded besides the
    built-in ones, those in `whole` keep their JSON, and `scale` gives workloads other replica
    counts. Raises InputError.
    """
    kinds = list(dict.fromkeys([*KINDS, *extra_kinds]))
    inventory = Inventory(Catalog(kinds), namespace, frozenset(whole), Warnings())
    with _no_garbage_collection():
        _read(inventory, sources, cluster)
        return _Assembly(inventory, kinds).run(scale)


def _read(
    inventory: Inventory,
    sources: Iterable[Source],
    cluster: Iterable[tuple[str, str, bytes | memoryview]],
) -> None:
    for api_version, kind, json in cluster:
        inventory.has_cluster = True
        # A view would keep its whole page of the listing alive.
        kept = json if kind == "Pod" else bytes(json)
        inventory.add(Entry(api_version, kind, True, kept, "the cluster"))
    if isinstance(sources, str | os.PathLike | Mapping):
        sources = [sources]
    for number, source in enumerate(sources, 1):
        if isinstance(source, Mapping):
            entries = entry_of(source, f"object {number}")
        else:
            path = source if isinstance(source, str) else Path(source)
            entries = read_entries(path, inventory.warnings.add)
        for entry in entries:
            inventory.add(entry)


class _Assembly:
    def __init__(self, inventory: Inventory, kinds: list[Kind[Any]]) -> None:
        self.inventory, self.kinds = inventory, kinds
        self.storage = Storage(inventory)
        self.factory = PodFactory(inventory, self.storage)
        self.ownership = Ownership(inventory)
        self.controllers = Controllers(self.ownership, self.factory)
        self.result = Input(self.controllers, {})
        self.objects: dict[Kind[Any], dict[Key, Any]] = {kind: {} for kind in kinds}
        self.pods: list[tuple[float, Pod]] = []
        """Each after its place in the input."""

    def run(self, scale: Mapping[str, int]) -> Input:
        self.decode_objects()
        self.expand_pools()
        self.admit_pods()
        self.ownership.assign(pod for _, pod in self.pods)
        self.scale(scale)
        self.expand_workloads()
        self.pods.sort(key=lambda placed: placed[0])
        pods = [pod for _, pod in self.pods if pod.uid not in self.controllers.removed]
        self.keep((DISRUPTION_BUDGET, budget) for budget in self.result.budgets(pods))
        self.add_namespaces(pods)
        review(self.inventory, self.objects, pods)
        objects = {kind: list(found.values()) for kind, found in self.objects.items()}
        self.result.objects = objects | {POD: pods}
        return self.result

    def keep(self, made: Iterable[tuple[Kind[Any], Any]], position: float = 0) -> None:
        for kind, each in made:
            if kind is not POD:
                self.objects[kind][each.metadata.namespace, each.metadata.name] = each
            elif not each.finished:
                self.pods.append((position, each))

    def decode_objects(self) -> None:
        new_claims = []
        for kind in self.kinds:
            for manifest in self.inventory[self.inventory.catalog.canonical(kind)]:
                if kind is VOLUME_CLAIM and not (manifest.dumped or manifest.running):
                    new_claims.append(manifest)
                elif kind is not POD:
                    self.objects[kind][manifest.key] = decode(manifest, kind, self.inventory)
        for manifest in new_claims:
            with blame(manifest):
                self.keep(self.storage.admit(as_stored(manifest), manifest))

    def expand_pools(self) -> None:
        pools, total = self.result.pools, 0
        for manifest in self.inventory[NODE_POOL]:
            with blame(manifest):
                pool = pools[manifest.name] = NodePool.of(manifest.document(), manifest.folder)
                if (total := total + pool.spec.count) > MAX_POOL_NODES:
                    raise ValueError(f"spec.count: pools may have {MAX_POOL_NODES:,} nodes in all")
        for pool in pools.values():
            self.keep(self.result.pool_nodes(pool, pool.spec.count))

    def admit_pods(self) -> None:
        dumped = self.inventory.pods
        replaced = set()
        for manifest in self.inventory[POD]:
            admitted = self.factory.from_manifest(manifest)
            if running := dumped.get(manifest.key):
                if could_have_made(admitted, running):
                    continue
                replaced.add(running)
            made = self.factory.create(admitted, manifest.name, manifest)
            self.keep(made, manifest.position)
        uids = set()
        for position, pod in zip(self.inventory.positions, dumped.values(), strict=True):
            if pod.uid in uids:  # A dumped pod was copied and given another name.
                metadata = msgspec.structs.replace(pod.metadata, uid=f"{pod.uid}/{pod.key}")
                pod = msgspec.structs.replace(pod, uid=metadata.uid, metadata=metadata)
            uids.add(pod.uid)
            if pod.finished or pod in replaced:
                continue
            if pod.spec.resource_claims and not pod.node_name:
                self.keep(self.factory.device_claims.provide(pod, f"Pod {pod.key}"), position)
            else:
                self.pods.append((position, pod))

    def scale(self, scale: Mapping[str, int]) -> None:
        for name, replicas in scale.items():
            workload = self.result.workload(name)
            if workload.kind is DAEMON_SET:
                raise InputError(f"{name} has one pod on each node, and cannot be scaled")
            if self.ownership.is_owned(workload):
                raise InputError(f"{name} is controlled by another workload: scale that instead")
            if not 0 <= replicas <= MAX_MADE_PODS:
                raise InputError(f"{name} can be scaled to between 0 and {MAX_MADE_PODS:,} pods")
            workload.scaled_to = replicas

    def expand_workloads(self) -> None:
        controllers, nodes = self.controllers, list(self.objects[NODE].values())
        stored = {m.name for m in self.inventory[NODE] if m.dumped or m.running}
        new_nodes = [node for node in nodes if node.name not in stored]
        workloads = self.ownership.workloads.values()
        unsettled = {w: None for w in workloads if not controllers.is_settled(w)}
        controllers.check_totals(unsettled, len(nodes))
        for workload in workloads:
            made: Made = []
            if workload in unsettled:
                made = controllers.reconcile(workload, nodes)
            elif workload.kind is DAEMON_SET:
                made = controllers.daemons(workload, new_nodes) if new_nodes else []
            else:
                controllers.note_shortfall(workload)
            # Daemons are on a node from the moment it joins, so they queue ahead of the rest.
            self.keep(made, -1 if workload.kind is DAEMON_SET else workload.manifest.position)

    def add_namespaces(self, pods: list[Pod]) -> None:
        known = self.objects[NAMESPACE]
        used = {pod.namespace for pod in pods} | {self.inventory.namespace}
        used.update(workload.namespace for workload in self.ownership.workloads.values())
        for name in sorted(used):
            if ("", name) not in known:
                known["", name] = namespace_named(name)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Loading makes millions of objects and no cycles, so each collection is a wasted scan."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
