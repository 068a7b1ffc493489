"""Turns an inventory into the objects that a cluster would hold, at the start or later."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import msgspec

from bayplan._errors import InputError
from bayplan._manifests.admission.quotas import quota_overruns
from bayplan._manifests.catalog import DAEMON_SET, RESOURCE_QUOTA
from bayplan._manifests.controllers.disruption import budgets_among
from bayplan._manifests.controllers.pod_diff import could_have_made
from bayplan._manifests.controllers.reconcile import Controllers
from bayplan._manifests.field_checks import check_manifests
from bayplan._manifests.inventory import Inventory, decode
from bayplan._manifests.manifest import (
    Key,
    Made,
    Objects,
    as_stored,
    error_context,
    missing_namespaces,
    pods_in,
)
from bayplan._manifests.missing_objects import missing_object_warnings
from bayplan._manifests.nodepool import NodeFactory
from bayplan._objects import (
    DISRUPTION_BUDGET,
    NAMESPACE,
    NODE,
    POD,
    VOLUME_CLAIM,
    Kind,
    NodeObject,
    Pod,
)

_Positioned = tuple[int, Made]
"""Objects, and where their origin stands in the input. Pods queue in that order."""
_DAEMONS_FIRST = -1  # Daemons are on a node from the moment it joins.


class Assembly:
    def __init__(self, inventory: Inventory, kinds: list[Kind[Any]]) -> None:
        """`kinds` are those that the scheduler and its plugins read."""
        self.inventory, self._kinds = inventory, kinds
        self.controllers = Controllers(inventory)
        self.nodes = NodeFactory(inventory)
        self._factory, self._ownership = self.controllers.factory, self.controllers.ownership

    def build(self, scale: Mapping[str, int]) -> dict[Kind[Any], list[Any]]:
        """All objects of the inventory, and all that follow from them."""
        inventory = self.inventory
        objects: dict[Kind[Any], dict[Key, Any]] = {kind: {} for kind in self._kinds}
        queue: list[tuple[int, Pod]] = []

        def keep(made: Iterable[tuple[Kind[Any], Any]], position: int = 0) -> None:
            for kind, each in made:
                if kind is not POD:
                    objects[kind][each.metadata.namespace, each.metadata.name] = each
                elif not each.finished:
                    queue.append((position, each))

        keep(self._plain_objects(inventory))
        self.nodes.pools.update(self.nodes.read(inventory))
        for pool in self.nodes.pools.values():
            keep(self.nodes.create(pool, pool.spec.count))
        for position, made in self._given_pods(inventory):
            keep(made, position)
        self._ownership.assign(pod for _, pod in queue)
        scaled = Counter(self.controllers.scale(name, count) for name, count in scale.items())
        if twice := next((workload for workload, times in scaled.items() if times > 1), None):
            raise InputError(f"--scale names {twice} twice")
        for position, made in self._workload_pods(list(objects[NODE].values())):
            keep(made, position)
        queue.sort(key=lambda placed: placed[0])
        pods = [pod for _, pod in queue if pod.uid not in self.controllers.removed]
        keep(self._budgets(inventory, pods))
        used = {pod.namespace for pod in pods} | {inventory.namespace}
        used.update(workload.namespace for workload in self._ownership.workloads.values())
        keep(missing_namespaces(used, objects[NAMESPACE]))
        check_manifests(inventory)
        check_cluster(inventory, objects, pods)
        return {kind: list(found.values()) for kind, found in objects.items()} | {POD: pods}

    def extend(self, batch: Inventory, present: Objects) -> Made:
        """The objects that `batch` adds to a cluster that now holds `present`."""
        kinds = [kind for kind, found in batch.manifests.items() if found and kind is not POD]
        if not kinds:  # A loop that adds one pod at a time should pay for nothing else.
            made = _in_order(self._given_pods(batch))
        else:
            try:
                with self._factory.volume_claims.undone_on_error(), self.inventory.including(batch):
                    self._factory.refresh(kinds)
                    made = self._added_objects(batch, present)
            except InputError:
                self._factory.refresh(kinds)
                raise
        check_manifests(batch)
        used = {pod.namespace for pod in pods_in(made)}
        used -= {each.metadata.name for kind, each in made if kind is NAMESPACE}
        return missing_namespaces(used, present[NAMESPACE]) + made

    def _added_objects(self, batch: Inventory, present: Objects) -> Made:
        controllers = self.controllers
        pools = self.nodes.read(batch)
        made = list(self._plain_objects(batch))
        for pool in pools.values():
            made += self.nodes.create(pool, pool.spec.count)
        added = {("", node.name): node for kind, node in made if kind is NODE}
        if new_nodes := [node for key, node in added.items() if key not in present[NODE]]:
            for workload in self._ownership.workloads.values():
                if workload.kind is DAEMON_SET:
                    made += controllers.daemons(workload, new_nodes)
        made += _in_order(self._given_pods(batch))
        running = [pod for pod in pods_in(made) if not pod.finished]
        with self._ownership.including(batch, running) as workloads:
            behind = [workload for workload in workloads if not controllers.is_reconciled(workload)]
            nodes = list({**present[NODE], **added}.values()) if behind else []
            controllers.check_totals(behind, len(nodes))
            for workload in behind:
                made += controllers.reconcile(workload, nodes)
            if behind:
                made = [(k, o) for k, o in made if k is not POD or o.uid not in controllers.removed]
            made += self._budgets(batch, chain(present[POD].values(), pods_in(made)))
        self.nodes.pools.update(pools)
        return made

    def _plain_objects(self, batch: Inventory) -> Iterator[tuple[Kind[Any], Any]]:
        """Those that depend on no pod. New claims come last, as each may take a volume."""
        new_claims = []
        for kind in self._kinds:
            for manifest in batch[batch.catalog.canonical(kind)]:
                if kind is VOLUME_CLAIM and not (manifest.dumped or manifest.running):
                    new_claims.append(manifest)
                elif kind is not POD and (kind is not DISRUPTION_BUDGET or manifest.dumped):
                    yield kind, decode(manifest, kind, batch)
        for manifest in new_claims:
            with error_context(manifest):
                yield from self._factory.volume_claims.admit(as_stored(manifest), manifest)

    def _given_pods(self, batch: Inventory) -> Iterator[_Positioned]:
        """Pod manifests, and then the dumped pods that they do not replace."""
        replaced = set()
        for manifest in batch[POD]:
            admitted = self._factory.from_manifest(manifest)
            if running := batch.pods.get(manifest.key):
                if could_have_made(admitted, running):
                    continue
                replaced.add(running)
            yield manifest.position, self._factory.create(admitted, manifest.name, manifest)
        uids = set()
        for position, pod in zip(batch.positions, batch.pods.values(), strict=True):
            if pod in replaced:
                continue
            if pod.uid in uids:  # A dumped pod was copied and given another name.
                metadata = msgspec.structs.replace(pod.metadata, uid=f"{pod.uid}/{pod.key}")
                pod = msgspec.structs.replace(pod, uid=metadata.uid, metadata=metadata)
            uids.add(pod.uid)
            yield position, self._factory.from_dump(pod)

    def _workload_pods(self, nodes: list[NodeObject]) -> Iterator[_Positioned]:
        controllers, workloads = self.controllers, self._ownership.workloads.values()
        stored = {m.name for m in self.inventory[NODE] if m.dumped or m.running}
        new_nodes = [node for node in nodes if node.name not in stored]
        behind = {w: None for w in workloads if not controllers.is_reconciled(w)}
        controllers.check_totals(behind, len(nodes))
        for workload in workloads:
            is_daemon_set = workload.kind is DAEMON_SET
            position = _DAEMONS_FIRST if is_daemon_set else workload.manifest.position
            if workload in behind:
                yield position, controllers.reconcile(workload, nodes)
            elif not is_daemon_set:
                controllers.warn_of_missing_pods(workload)
            elif new_nodes:
                yield position, controllers.daemons(workload, new_nodes)

    def _budgets(self, batch: Inventory, pods: Iterable[Pod]) -> Made:
        return [(DISRUPTION_BUDGET, each) for each in budgets_among(batch, pods, self._ownership)]


def _in_order(batches: Iterable[_Positioned]) -> Made:
    return [each for _, made in sorted(batches, key=lambda batch: batch[0]) for each in made]


def check_cluster(inventory: Inventory, objects: Objects, pods: list[Pod]) -> None:
    """What can be told only once all objects are made."""
    if inventory[RESOURCE_QUOTA]:
        dumped = {pod.uid for pod in inventory.pods.values()}
        old = [pod for pod in pods if pod.uid in dumped]
        new = [pod for pod in pods if pod.uid not in dumped]
        for quota, why in quota_overruns(inventory, old, new, objects[VOLUME_CLAIM].values()):
            inventory.warnings.add(why, quota)
    for warning in missing_object_warnings(objects, pods, inventory):
        inventory.warnings.add(warning)
