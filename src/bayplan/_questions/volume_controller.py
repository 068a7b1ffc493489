"""Stands in for the volume controller, every provisioner and the attach-detach controller.

It acts at once on what the scheduler writes, and leaves the rest of the cluster as it was given.
"""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from bayplan._cluster import Node, SelectorIndex
from bayplan._manifests import provisioned_name
from bayplan._objects import (
    CSI_MIGRATIONS,
    CSI_NODE,
    NODE,
    POD,
    STORAGE_CAPACITY,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_ATTACHMENT,
    VOLUME_CLAIM,
    ZONE,
    NodeObject,
    ObjectMeta,
    Pod,
    all_claims,
    has_claims,
)
from bayplan._objects.quantity import amount
from bayplan._objects.selectors import (
    Expression,
    NodeSelectorTerm,
    NodeSelectorTerms,
    compile_selector,
)
from bayplan._objects.storage import (
    BIND_COMPLETED,
    ClaimRef,
    CsiSource,
    PersistentVolume,
    PersistentVolumeClaim,
    Status,
    StorageCapacity,
    StorageClass,
    VolumeAffinity,
    VolumeAttachment,
    VolumeSpec,
)

from .api import InMemoryApi, Key

_BOUND = Status("Bound")
_ON_ONE_NODE = frozenset(["ReadWriteOnce", "ReadWriteOncePod"])


class VolumeController:
    def __init__(self, api: InMemoryApi, node: Callable[[str], Node | None]) -> None:
        self._api, self._node = api, node
        self._capacities = SelectorIndex[Key]()
        self._attachments: dict[tuple[str, str], VolumeAttachment] = {}
        """By node and volume."""

    def start(self) -> None:
        """Once the cluster is loaded."""
        api = self._api
        api.on_write(VOLUME, self._volume_written)
        api.on_write(VOLUME_CLAIM, self._claim_written)
        api.on_write(POD, self._pod_written)
        api.on_write(STORAGE_CAPACITY, self._capacity_written)
        api.on_write(VOLUME_ATTACHMENT, self._attachment_written)
        for capacity in api.objects[STORAGE_CAPACITY].values():
            self._capacity_written(None, capacity)
        for attachment in api.objects[VOLUME_ATTACHMENT].values():
            self._attachment_written(None, attachment)

    def _volume_written(self, old: object, volume: PersistentVolume | None) -> None:
        if old is None or volume is None or (ref := volume.spec.claim_ref) is None:
            return
        claim = self._api.find(VOLUME_CLAIM, ref.name, ref.namespace)
        if claim and not claim.bound and volume.names(claim):
            self._bind(claim, volume)

    def _claim_written(self, old: object, claim: PersistentVolumeClaim | None) -> None:
        if old is None or claim is None or claim.spec.volume_name or not claim.selected_node:
            return
        storage_class = self._api.find(STORAGE_CLASS, claim.class_name)
        node = self._api.find(NODE, claim.selected_node)
        if node and storage_class and storage_class.provisions:
            self._bind(claim, self._provision(claim, storage_class, node))

    def _pod_written(self, old: Pod | None, new: Pod | None) -> None:
        if new is None and old is not None and self._attachments and has_claims(old):
            node = self._node(old.node_name)
            others = filter(self._exists, node.pods if node else ())
            in_use = {name for pod in others for name in self._volumes_of(pod)}
            for name in self._volumes_of(old):
                if name not in in_use and (found := self._attachments.get((old.node_name, name))):
                    self._api.remove(VOLUME_ATTACHMENT, found)

    def _capacity_written(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if new is not None:
            selector, key = compile_selector(new.node_topology), _key(new.metadata)
            self._capacities.add(key, selector, [new.storage_class_name])
        elif old is not None:
            self._capacities.discard(_key(old.metadata))

    def _attachment_written(
        self, old: VolumeAttachment | None, new: VolumeAttachment | None
    ) -> None:
        if old is not None:
            self._attachments.pop(_attaches(old), None)
        if new is not None:
            self._attachments[_attaches(new)] = new

    def _bind(self, claim: PersistentVolumeClaim, volume: PersistentVolume) -> None:
        """The claim first, so that writing the volume finds nothing left to do."""
        meta = replace(
            claim.metadata, annotations={**claim.metadata.annotations, BIND_COMPLETED: "yes"}
        )
        spec = replace(claim.spec, volume_name=volume.metadata.name)
        self._api.put(VOLUME_CLAIM, PersistentVolumeClaim(meta, spec, _BOUND))
        self._api.put(VOLUME, replace(volume, status=_BOUND))

    def _provision(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass, node: NodeObject
    ) -> PersistentVolume:
        migration = CSI_MIGRATIONS.get(storage_class.provisioner)
        driver = migration.driver if migration else storage_class.provisioner
        pools: list[StorageCapacity] = [
            self._api.find(STORAGE_CAPACITY, name, namespace)
            for namespace, name in self._capacities.matching(claim.class_name, node.labels)
        ]
        if pool := max(pools, key=lambda each: each.largest_volume, default=None):
            self._api.put(STORAGE_CAPACITY, _less(pool, claim.size))
        keys = self._topology_keys(claim, storage_class, driver, node, pool)
        here = tuple(Expression(k, "In", (node.labels[k],)) for k in keys if k in node.labels)
        meta = claim.metadata
        name = provisioned_name(claim)
        spec = VolumeSpec(
            access_modes=claim.spec.access_modes,
            capacity={"storage": claim.size},
            claim_ref=ClaimRef(meta.namespace, meta.name, meta.uid),
            csi=CsiSource(driver, name),
            node_affinity=VolumeAffinity(
                NodeSelectorTerms((NodeSelectorTerm(here),)) if here else None
            ),
            storage_class_name=claim.class_name,
            volume_attributes_class_name=claim.spec.volume_attributes_class_name,
            volume_mode=claim.spec.volume_mode,
        )
        return PersistentVolume(ObjectMeta(name=name, uid=name), spec)

    def _topology_keys(
        self,
        claim: PersistentVolumeClaim,
        storage_class: StorageClass,
        driver: str,
        node: NodeObject,
        pool: StorageCapacity | None,
    ) -> list[str]:
        """The node labels that a new volume is tied to: the driver's word, or else a guess."""
        csi_node = self._api.find(CSI_NODE, node.name)
        for each in csi_node.spec.drivers if csi_node else ():
            if each.name == driver and each.topology_keys:
                return list(each.topology_keys)
        terms = storage_class.allowed_topologies
        keys = {each.key for term in terms for each in term.match_label_expressions}
        if pool is not None:
            keys.update(each.key for each in compile_selector(pool.node_topology).requirements)
        return sorted(keys) or ([ZONE] if _ON_ONE_NODE.issuperset(claim.spec.access_modes) else [])

    def _volumes_of(self, pod: Pod) -> Iterator[str]:
        for name in all_claims(pod):
            if claim := self._api.find(VOLUME_CLAIM, name, pod.namespace):
                yield claim.spec.volume_name

    def _exists(self, pod: Pod) -> bool:
        """The scheduler's nodes hear of deletions only at its next drain."""
        found = self._api.find(POD, pod.name, pod.namespace)
        return found is not None and found.uid == pod.uid


def _less(pool: StorageCapacity, size: int) -> StorageCapacity:
    """As the driver would publish it after making a volume."""
    if pool.capacity is None:
        return pool
    left = max(amount("storage", pool.capacity) - size, 0)
    largest = None if pool.maximum_volume_size is None else min(pool.largest_volume, left)
    return replace(pool, capacity=left, maximum_volume_size=largest)


def _attaches(attachment: VolumeAttachment) -> tuple[str, str]:
    return attachment.spec.node_name, attachment.spec.source.persistent_volume_name


def _key(meta: ObjectMeta) -> Key:
    return meta.namespace, meta.name
