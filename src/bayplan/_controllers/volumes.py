"""The PersistentVolume controller, the ephemeral volume controller and every provisioner.

They act at once on new claims and on what the scheduler writes, and leave a dump as it was given.
"""

from typing import Any
from uuid import NAMESPACE_OID, uuid5

from msgspec.structs import replace

from bayplan._cluster import SelectorIndex
from bayplan._manifests.manifest import Key
from bayplan._objects import (
    CSI_MIGRATIONS,
    CSI_NODE,
    NODE,
    POD,
    STORAGE_CAPACITY,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    ZONE,
    Doc,
    Kind,
    NodeObject,
    ObjectMeta,
    Pod,
    dig,
)
from bayplan._objects.disks import AZURE, EBS, GCE
from bayplan._objects.meta import is_subdomain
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
    VolumeSpec,
)
from bayplan._world.api import created_at, key_of
from bayplan._world.journal import Objection
from bayplan._world.world import Controller, World

from .templates import owner_reference

ONE_NODE_MODES = frozenset(["ReadWriteOnce", "ReadWriteOncePod"])
_DISK_DRIVERS = (EBS.driver, GCE.driver, AZURE.driver)
_BOUND = Status("Bound")
_IS_DEFAULT = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


def claim_from(template: Doc, namespace: str, name: str, owner: Pod | None = None) -> Doc:
    given = {k: v for k in ("labels", "annotations") if (v := dig(template, "metadata", k))}
    uid = f"{owner.uid if owner else namespace}/{VOLUME_CLAIM.kind}/{name}"
    metadata = given | {"namespace": namespace, "name": name, "uid": uid}
    if owner:
        metadata["ownerReferences"] = [owner_reference(POD, owner.name, owner.uid)]
    return {"metadata": metadata, "spec": template.get("spec", {})}


class VolumeController(Controller):
    watches = (POD, VOLUME, VOLUME_CLAIM, STORAGE_CAPACITY)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._capacities = SelectorIndex[Key]()
        self._unbound: dict[str, PersistentVolume] = {}
        self._turned_down: set[Key] = set()

    def create_claim(self, document: Doc, about: object) -> Objection | None:
        """Submit a new claim. It is bound at once, unless its class waits for the scheduler."""
        claim = VOLUME_CLAIM.convert({"status": {"phase": "Pending"}} | document)
        classless = not claim.class_name and dig(document, "spec", "storageClassName") is None
        if classless:
            spec = replace(claim.spec, storage_class_name=self._default_class())
            claim = replace(claim, spec=spec)
        admission, quotas = self.world.admission, self.world.quotas
        if refusal := admission.claim_refusal(claim) or quotas.refusal(VOLUME_CLAIM, claim):
            return refusal
        volume = None if claim.bound else self._matching_volume(claim)
        if not (volume or claim.spec.volume_name) and (classless or claim.class_name):
            volume = self._provision_at_once(claim, about)
        if volume:
            self._bind(claim, volume)
        else:
            self.api.put(VOLUME_CLAIM, claim)
        return None

    def grow_claim(self, claim: PersistentVolumeClaim, about: object) -> Objection | None:
        """Submit a stored claim with a larger request. Its volume is taken to follow."""
        old = self.api.objects[VOLUME_CLAIM][key_of(claim)]
        refusal = (
            self.world.admission.claim_refusal(claim)
            or self._expansion_refusal(old, about)
            or self.world.quotas.refusal(VOLUME_CLAIM, claim, old)
        )
        if refusal is None:
            self.api.put(VOLUME_CLAIM, claim)
        return refusal

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is POD:
            if (old is None or new is None) and (pod := old or new).spec.volumes:
                self._ephemeral_claims(pod, is_gone=new is None)
        elif kind is VOLUME:
            self._volume_changed(old, new)
        elif kind is VOLUME_CLAIM:
            if old and new and new.selected_node and not new.spec.volume_name:
                self._provision_for_node(new)
        elif new is None:
            self._capacities.discard(key_of(old))
        else:
            selector = compile_selector(new.node_topology)
            self._capacities.add(key_of(new), selector, [new.storage_class_name])

    def _expansion_refusal(self, claim: PersistentVolumeClaim, about: object) -> Objection | None:
        if not (claim.bound or claim.status == _BOUND):
            return Objection("Admission", "only a claim that is bound can grow")
        name, inventory = claim.class_name, self.world.inventory
        storage_class = self.api.find(STORAGE_CLASS, name)
        allows = storage_class and storage_class.allow_volume_expansion
        why = f"a claim can grow only if its StorageClass {name!r} has allowVolumeExpansion"
        # Older snapshots lack the field, and it is not there by default either.
        given = inventory.manifests[STORAGE_CLASS].get(("", name))
        is_known = not given.is_trimmed if given else not name or inventory.knows_all(STORAGE_CLASS)
        if allows is None and not is_known:
            doubt = f"{why}, which the input does not show"
            self.world.doubt("PartialInput", doubt, "{}/pvc/{}".format(*key_of(claim)), about)
            return None
        return None if allows else Objection("Admission", why)

    def _ephemeral_claims(self, pod: Pod, *, is_gone: bool) -> None:
        """They come and go with their pod."""
        for volume in pod.spec.volumes:
            if volume.ephemeral is None:
                continue
            name, template = f"{pod.name}-{volume.name}", volume.ephemeral.volume_claim_template
            if claim := self.api.find(VOLUME_CLAIM, name, pod.namespace):
                if is_gone and (owner := claim.metadata.controller) and owner.uid == pod.uid:
                    self.api.remove(VOLUME_CLAIM, claim)
            elif template and not is_gone:
                document = claim_from(template, pod.namespace, name, pod)
                if refusal := self.create_claim(document, pod.key):
                    why = f"the API server would refuse its ephemeral volume: {refusal.message}"
                    subject = self.world.workloads.name_of(pod)
                    self.world.journal.add_finding(refusal.reason, "error", subject, why)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old is not None:
            self._unbound.pop(old.metadata.name, None)
        if new is not None and new.status.phase in ("Available", "Pending"):
            self._unbound[new.metadata.name] = new
        if old is not None and new is not None and (ref := new.spec.claim_ref) is not None:
            claim = self.api.find(VOLUME_CLAIM, ref.name, ref.namespace)
            if claim and not claim.bound and new.names(claim):  # The scheduler has chosen it.
                self._bind(claim, new)

    def _default_class(self) -> str:
        """Of several the newest wins, and a manifest is newer than anything stored."""
        marked = [
            (-created_at(each), each.metadata.name)
            for each in self.api.objects[STORAGE_CLASS].values()
            if "true" in map(each.metadata.annotations.get, _IS_DEFAULT)
        ]
        return min(marked)[1] if marked else ""

    def _matching_volume(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The volume that the controller gives a claim without waiting for the scheduler."""
        storage_class, unbound = self.api.find(STORAGE_CLASS, claim.class_name), self._unbound
        if name := claim.spec.volume_name:
            named = unbound.get(name)
            if named is None or named.names(claim):
                return named
            is_of_class = named.class_name == claim.class_name
            return named if named.free and is_of_class and _serves(named, claim) else None
        fitting = [each for each in unbound.values() if each.names(claim) and _serves(each, claim)]
        if not fitting and not (storage_class and storage_class.waits):
            in_class = (each for each in unbound.values() if each.class_name == claim.class_name)
            fitting = [each for each in in_class if each.free and each.suits(claim)]
        return min(fitting, key=lambda each: (len(each.spec.access_modes), each.size), default=None)

    def _bind(self, claim: PersistentVolumeClaim, volume: PersistentVolume) -> None:
        """The claim first, so that writing the volume finds nothing left to do."""
        meta = claim.metadata
        self._unbound.pop(volume.metadata.name, None)
        bound = replace(meta, annotations={**meta.annotations, BIND_COMPLETED: "yes"})
        spec = replace(claim.spec, volume_name=volume.metadata.name)
        self.api.put(VOLUME_CLAIM, PersistentVolumeClaim(bound, spec, _BOUND))
        taken = replace(volume.spec, claim_ref=ClaimRef(meta.namespace, meta.name, meta.uid))
        self.api.put(VOLUME, replace(volume, spec=taken, status=_BOUND))

    def _provisions(self, storage_class: StorageClass, claim: PersistentVolumeClaim) -> bool:
        """Warns of a claim that the class's provisioner turns down."""
        spec, driver = claim.spec, _driver(storage_class)
        shares_files = "ReadWriteMany" in spec.access_modes and spec.volume_mode == "Filesystem"
        if not storage_class.provisions:
            return False
        if spec.selector is not None:
            why = "no volume is made for a claim that has a selector"
        elif shares_files and driver in _DISK_DRIVERS:
            why = f"{driver} makes no ReadWriteMany volume with a file system"
        else:
            return True
        if (key := key_of(claim)) not in self._turned_down:
            self._turned_down.add(key)
            about = "{} {}/{}".format(VOLUME_CLAIM.kind, *key)
            self.world.warnings.add(f"{why}, so the claim stays unbound and its pod Pending", about)
        return False

    def _provision_at_once(
        self, claim: PersistentVolumeClaim, about: object
    ) -> PersistentVolume | None:
        warn, name = self.world.warnings.add, claim.class_name
        if storage_class := self.api.find(STORAGE_CLASS, name):
            if storage_class.waits or not self._provisions(storage_class, claim):
                return None
            warn(
                f"StorageClass {name!r} makes volumes before pods are placed; the claim is taken "
                "to get one that suits every node the class allows, but a zonal volume would pin "
                "its pod",
                about,
            )
            terms = [
                [Expression(each.key, "In", each.values) for each in term.match_label_expressions]
                for term in storage_class.allowed_topologies
            ]
            return _new_volume(claim, _driver(storage_class), terms)
        if self.api.objects[STORAGE_CLASS] or self.world.inventory.has_cluster:
            lack = f"StorageClass {name!r}" if name else "default StorageClass"
            warn(f"there is no {lack}, so the claim stays unbound and its pod Pending", about)
            return None
        warn(
            "the input has no StorageClasses, so the claim is taken to get a volume that every "
            "node can reach; zones and attach limits may allow less",
            about,
        )
        return _new_volume(claim, "", [])

    def _provision_for_node(self, claim: PersistentVolumeClaim) -> None:
        storage_class = self.api.find(STORAGE_CLASS, claim.class_name)
        node = self.api.find(NODE, claim.selected_node or "")
        if not (node and storage_class and self._provisions(storage_class, claim)):
            return
        pools: list[StorageCapacity] = [
            self.api.objects[STORAGE_CAPACITY][key]
            for key in self._capacities.matching(claim.class_name, node.labels)
        ]
        if pool := max(pools, key=lambda each: each.largest_volume, default=None):
            self.api.put(STORAGE_CAPACITY, _less(pool, claim.size))
        keys = self._topology_keys(claim, storage_class, node, pool)
        here = [Expression(key, "In", (node.labels[key],)) for key in keys if key in node.labels]
        self._bind(claim, _new_volume(claim, _driver(storage_class), [here] if here else []))

    def _topology_keys(
        self,
        claim: PersistentVolumeClaim,
        storage_class: StorageClass,
        node: NodeObject,
        pool: StorageCapacity | None,
    ) -> list[str]:
        """The node labels that a new volume is tied to: the driver's word, or else a guess."""
        csi_node = self.api.find(CSI_NODE, node.name)
        for each in csi_node.spec.drivers if csi_node else ():
            if each.name == _driver(storage_class) and each.topology_keys:
                return list(each.topology_keys)
        terms = storage_class.allowed_topologies
        keys = {each.key for term in terms for each in term.match_label_expressions}
        if pool is not None:
            keys.update(each.key for each in compile_selector(pool.node_topology).requirements)
        return sorted(keys) or [ZONE] * ONE_NODE_MODES.issuperset(claim.spec.access_modes)


def _serves(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    return volume.can_hold(claim) and {*claim.spec.access_modes} <= {*volume.spec.access_modes}


def _driver(storage_class: StorageClass) -> str:
    migration = CSI_MIGRATIONS.get(storage_class.provisioner)
    return migration.driver if migration else storage_class.provisioner


def _new_volume(
    claim: PersistentVolumeClaim, driver: str, terms: list[list[Expression]]
) -> PersistentVolume:
    """A volume that nodes can reach if they meet one of `terms`, or if there are none."""
    meta = claim.metadata
    # A made-up uid is no valid name, so it is hashed into one.
    hashed = uuid5(NAMESPACE_OID, f"{meta.namespace}/{meta.name}/{meta.uid}")
    name = f"pvc-{meta.uid if is_subdomain(meta.uid) else hashed}"
    reach = NodeSelectorTerms(tuple(NodeSelectorTerm(tuple(term)) for term in terms))
    spec = VolumeSpec(
        access_modes=claim.spec.access_modes,
        capacity={"storage": claim.size},
        csi=CsiSource(driver, name) if driver else None,
        node_affinity=VolumeAffinity(reach if terms else None),
        storage_class_name=claim.class_name,
        volume_attributes_class_name=claim.spec.volume_attributes_class_name,
        volume_mode=claim.spec.volume_mode,
    )
    return PersistentVolume(ObjectMeta(name=name, uid=name), spec)


def _less(pool: StorageCapacity, size: int) -> StorageCapacity:
    """As the driver would publish it after making a volume."""
    if pool.capacity is None:
        return pool
    left = max(amount("storage", pool.capacity) - size, 0)
    largest = None if pool.maximum_volume_size is None else min(pool.largest_volume, left)
    return replace(pool, capacity=left, maximum_volume_size=largest)
