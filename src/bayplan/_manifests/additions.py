"""Objects that join an input after it was loaded, admitted as the first ones were."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from bayplan._errors import InputError
from bayplan._manifests.admission import Admission
from bayplan._manifests.budgets import budget_status
from bayplan._manifests.catalog import (
    DAEMON_SET,
    LIMIT_RANGE,
    NODE_POOL,
    PRIORITY_CLASS,
    RUNTIME_CLASS,
    WORKLOADS,
)
from bayplan._manifests.decoding import as_stored, decode, namespace_named
from bayplan._manifests.input import Input
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.loading import Source, _read
from bayplan._manifests.manifest import Key, blame
from bayplan._manifests.nodepool import NodePool
from bayplan._manifests.pods import Made, pods_in
from bayplan._manifests.workload import Workload
from bayplan._objects import (
    DISRUPTION_BUDGET,
    NAMESPACE,
    NODE,
    POD,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    Kind,
)

Present = Mapping[Kind[Any], Mapping[Key, Any]]


class Additions:
    def __init__(self, loaded: Input, present: Present) -> None:
        """`present` shows the cluster as it is at each moment."""
        self._input, self._present = loaded, present
        self._controllers = loaded._controllers
        self._factory = self._controllers.factory
        self._inventory = self._factory.inventory

    def admit(self, sources: Iterable[Source]) -> Made:
        """The objects to store, with those that controllers make of them. Raises InputError."""
        batch = self._read(sources)
        given = {kind: found for kind, found in batch.manifests.items() if found}
        with self._on_record({kind: found for kind, found in given.items() if kind is not POD}):
            pools = {pool.name: pool for pool in self._pools(batch)}
            made = list(self._plain_objects(batch, given))
            for pool in pools.values():
                made += self._input.pool_nodes(pool, pool.spec.count)
            made += self._daemons(made)
            made += self._pods(batch)
            workloads = [Workload(m) for kind in given if kind in WORKLOADS for m in batch[kind]]
            for workload in workloads:
                made += self._expanded(workload, made)
            made += self._budgets(batch, made)
        self._input.pools.update(pools)
        self._input.workloads.update((str(workload), workload) for workload in workloads)
        return [*self._namespaces(made), *made]

    def _read(self, sources: Iterable[Source]) -> Inventory:
        known = self._inventory
        batch = Inventory(known.catalog, known.namespace, known.whole, known.warnings)
        batch._generated = known._generated
        _read(batch, sources, ())
        known._generated = batch._generated
        return batch

    @contextmanager
    def _on_record(self, given: Present) -> Iterator[None]:
        """Later objects are admitted in the light of these, unless one of these is bad."""
        known = self._inventory.manifests
        replaced = {(k, key): known[k].get(key) for k, found in given.items() for key in found}
        try:
            for kind, found in given.items():
                known[kind].update(found)
            self._reread(given)
            yield
        except InputError:
            for (kind, key), old in replaced.items():
                del known[kind][key]
                if old is not None:
                    known[kind][key] = old
            self._reread(given)
            raise

    def _reread(self, kinds: Collection[Kind[Any]]) -> None:
        storage = self._factory.storage
        for name in list(vars(storage)) if STORAGE_CLASS in kinds or VOLUME in kinds else ():
            if isinstance(getattr(type(storage), name, None), cached_property):
                delattr(storage, name)
        if any(kind in (PRIORITY_CLASS, RUNTIME_CLASS, LIMIT_RANGE) for kind in kinds):
            self._factory.admission = Admission(self._inventory)

    def _pools(self, batch: Inventory) -> Iterator[NodePool]:
        for manifest in batch[NODE_POOL]:
            with blame(manifest):
                yield NodePool.of(manifest.document(), manifest.folder)

    def _plain_objects(self, batch: Inventory, given: Present) -> Iterator[tuple[Kind[Any], Any]]:
        if given.keys() <= {POD}:
            return
        for kind in self._input.objects:
            for manifest in batch[batch.catalog.canonical(kind)]:
                if kind is VOLUME_CLAIM and not manifest.dumped:
                    with blame(manifest):
                        yield from self._factory.storage.admit(as_stored(manifest), manifest)
                elif kind is not POD and (kind is not DISRUPTION_BUDGET or manifest.dumped):
                    yield kind, decode(manifest, kind, batch)

    def _daemons(self, made: Made) -> Made:
        new = [n for kind, n in made if kind is NODE and ("", n.name) not in self._present[NODE]]
        sets = [w for w in self._input.workloads.values() if w.kind is DAEMON_SET] if new else []
        return [each for workload in sets for each in self._controllers.daemons(workload, new)]

    def _pods(self, batch: Inventory) -> Iterator[tuple[Kind[Any], Any]]:
        for pod in batch.pods.values():
            if pod.spec.resource_claims and not pod.node_name:
                yield from self._factory.device_claims.provide(pod, f"Pod {pod.key}")
            else:
                yield POD, pod
        for manifest in batch[POD]:
            admitted = self._factory.from_manifest(manifest)
            yield from self._factory.create(admitted, manifest.name, manifest)

    def _expanded(self, workload: Workload, made: Made) -> Made:
        if str(workload) in self._input.workloads:
            raise InputError(f"{workload.manifest}: is there already; remove it first")
        nodes = {node.name: node for node in self._present[NODE].values()}
        nodes |= {node.name: node for kind, node in made if kind is NODE}
        self._controllers.check_totals([workload], len(nodes))
        return self._controllers.reconcile(workload, list(nodes.values()))

    def _budgets(self, batch: Inventory, made: Made) -> Made:
        budgets: Made = []
        for manifest in (m for m in batch[DISRUPTION_BUDGET] if not m.dumped):
            pods = [*self._present[POD].values(), *pods_in(made)]
            near = [pod for pod in pods if pod.namespace == manifest.namespace]
            with blame(manifest):
                document = manifest.document()
                status = budget_status(document, near, self._controllers.ownership)
                budgets.append(
                    (DISRUPTION_BUDGET, DISRUPTION_BUDGET.convert({"status": status} | document))
                )
        return budgets

    def _namespaces(self, made: Made) -> Made:
        used = {pod.namespace for pod in pods_in(made)}
        used -= {each.metadata.name for kind, each in made if kind is NAMESPACE}
        missing = sorted(name for name in used if ("", name) not in self._present[NAMESPACE])
        return [(NAMESPACE, namespace_named(name)) for name in missing]
