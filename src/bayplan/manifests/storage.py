"""Claims and volumes from manifests, as admission and the volume controller would leave them."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from bayplan.manifests.inventory import Inventory
from bayplan.manifests.manifest import Doc, Key, Manifest, blame, dig, merged, read
from bayplan.objects import STORAGE_CLASS, VOLUME, VOLUME_CLAIM, Fields, Kind, ObjectMeta, nanos
from bayplan.objects.quantity import ResourceList, in_nanos
from bayplan.objects.selectors import LabelSelector, compile_selector

_BOUND = "pv.kubernetes.io/bind-completed"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_IS_DEFAULT = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class _Requests(Fields, frozen=True):
    requests: ResourceList = {}


class _ClaimReference(Fields, frozen=True):
    namespace: str = ""
    name: str = ""


class _Spec(Fields, frozen=True):
    storage_class_name: str | None = None
    access_modes: frozenset[str] = frozenset()
    volume_mode: str = "Filesystem"
    volume_name: str = ""
    resources: _Requests = _Requests()
    selector: LabelSelector | None = None
    capacity: ResourceList = {}
    claim_ref: _ClaimReference | None = None


class _Stored(Fields, frozen=True):
    """A claim or a volume."""

    metadata: ObjectMeta
    spec: _Spec = _Spec()
    status: dict[str, Any] = {}

    @property
    def class_name(self) -> str | None:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return nanos((self.spec.capacity or self.spec.resources.requests).get("storage", 0))


class _Topology(Fields, frozen=True):
    match_label_expressions: tuple[dict[str, Any], ...] = ()


class _Class(Fields, frozen=True):
    metadata: ObjectMeta
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()


def _stored(document: Doc) -> _Stored:
    stored = read(document, _Stored)
    in_nanos(stored.spec.capacity, "spec.capacity")
    in_nanos(stored.spec.resources.requests, "spec.resources.requests")
    return stored


class Storage:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._made: dict[Key, Doc] = {}
        self._taken: set[str] = set()

    def __contains__(self, claim: Key) -> bool:
        return claim in self._made or claim in self._inventory.manifests[VOLUME_CLAIM]

    def document(self, claim: Key) -> Doc | None:
        if manifest := self._inventory.manifests[VOLUME_CLAIM].get(claim):
            return (manifest.running or manifest).document()
        return self._made.get(claim)

    def claim(
        self, template: Doc, namespace: str, name: str, about: object, owner: Doc | None = None
    ) -> Iterator[tuple[Kind[Any], Any]]:
        """A new claim from a template, after the volume that it is bound to at once, if any."""
        given = {k: v for k in ("labels", "annotations") if (v := dig(template, "metadata", k))}
        metadata = given | {"namespace": namespace, "name": name}
        if owner:
            metadata["ownerReferences"] = [owner]
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata}
        return self.admit(claim | {"spec": template.get("spec", {})}, about)

    def admit(self, claim: Doc, about: object) -> Iterator[tuple[Kind[Any], Any]]:
        """The claim, last. A volume before it is either new, or one of the input's, now bound."""
        stored = _stored(claim)
        namespace, name = stored.metadata.namespace, stored.metadata.name
        uid = dig(claim, "metadata", "ownerReferences") and stored.metadata.owner_references[0].uid
        uid = f"{uid or namespace}/claim/{name}"
        defaults = {"spec": {"volumeMode": "Filesystem"}, "status": {"phase": "Pending"}}
        claim = merged(defaults | {"metadata": {"uid": uid}}, claim)
        class_name = stored.class_name
        if class_name is None and self._default_class:
            class_name = claim["spec"]["storageClassName"] = self._default_class
        if _BOUND not in stored.metadata.annotations and (
            volume := self._volume_for(stored, class_name, about)
        ):
            self._taken.add(volume["metadata"]["name"])
            reference = {"namespace": namespace, "name": name, "uid": uid}
            volume = merged(volume, {"spec": {"claimRef": reference}, "status": {"phase": "Bound"}})
            yield VOLUME, VOLUME.convert(volume, VOLUME in self._inventory.whole)
            bound = {
                "metadata": {"annotations": {_BOUND: "yes"}},
                "spec": {"volumeName": volume["metadata"]["name"]},
                "status": {"phase": "Bound"},
            }
            claim = merged(claim, bound)
        self._made[namespace, name] = claim
        yield VOLUME_CLAIM, VOLUME_CLAIM.convert(claim, VOLUME_CLAIM in self._inventory.whole)

    def _volume_for(self, claim: _Stored, class_name: str | None, about: object) -> Doc | None:
        """What the volume controller binds a claim to without waiting for the scheduler."""
        key = claim.metadata.namespace, claim.metadata.name
        storage_class = self._classes.get(class_name or "")
        waits = storage_class and storage_class.volume_binding_mode == "WaitForFirstConsumer"
        fitting = []
        for volume, manifest in self._volumes:
            held = volume.spec.claim_ref
            if manifest.name in self._taken or (held and (held.namespace, held.name) != key):
                continue
            if claim.spec.volume_name:
                if claim.spec.volume_name == manifest.name:
                    return volume_document(manifest)
            elif held or (not waits and _suits(volume, claim, class_name)):
                fitting.append((not held, len(volume.spec.access_modes), volume.size, manifest))
        if fitting:
            return volume_document(min(fitting, key=lambda each: each[:3])[3])
        if waits or claim.spec.volume_name or class_name == "":
            return None
        return self._provision(claim, class_name, about)

    def _provision(self, claim: _Stored, class_name: str | None, about: object) -> Doc | None:
        warn, storage_class = self._inventory.warnings.add, self._classes.get(class_name or "")
        name = f"pvc-{claim.metadata.namespace}-{claim.metadata.name}"
        spec: Doc = {
            "accessModes": sorted(claim.spec.access_modes),
            "capacity": dict(claim.spec.resources.requests),
            "storageClassName": class_name or "",
            "volumeMode": claim.spec.volume_mode,
        }
        if storage_class is None:
            if self._classes or self._inventory.has_cluster:
                lack = f"StorageClass {class_name!r}" if class_name else "default StorageClass"
                warn(f"there is no {lack}, so the claim stays unbound and its pod Pending", about)
                return None
            warn(
                "the input has no StorageClasses, so the claim is taken to get a volume that every "
                "node can reach; zones and attach limits may allow less",
                about,
            )
        elif storage_class.provisioner == _NO_PROVISIONER:
            return None
        else:
            warn(
                f"StorageClass {class_name!r} makes volumes before pods are placed; the claim is "
                "taken to get one that every node the class allows can reach, but a zonal volume "
                "would pin its pod",
                about,
            )
            spec["csi"] = {"driver": storage_class.provisioner, "volumeHandle": name}
            if terms := [
                {"matchExpressions": [e | {"operator": "In"} for e in t.match_label_expressions]}
                for t in storage_class.allowed_topologies
            ]:
                spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        metadata = {"name": name, "uid": name}
        return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}

    @cached_property
    def _classes(self) -> dict[str, _Class]:
        classes = {}
        for manifest in self._inventory[STORAGE_CLASS]:
            with blame(manifest):
                classes[manifest.name] = read(manifest.document(), _Class)
        return classes

    @cached_property
    def _default_class(self) -> str:
        """Of several the newest wins, and a manifest is newer than anything stored."""

        def age(meta: ObjectMeta) -> tuple[float, str]:
            created = meta.creation_timestamp
            return -created.timestamp() if created else float("-inf"), meta.name

        metadata = [each.metadata for each in self._classes.values()]
        marked = [m for m in metadata if any(m.annotations.get(a) == "true" for a in _IS_DEFAULT)]
        return min(marked, key=age).name if marked else ""

    @cached_property
    def _volumes(self) -> list[tuple[_Stored, Manifest]]:
        """Those that a new claim might get."""
        volumes = []
        for manifest in self._inventory[VOLUME]:
            with blame(manifest):
                volume = _stored(volume_document(manifest))
            if volume.status.get("phase") not in ("Released", "Failed") and not (
                volume.metadata.deletion_timestamp
                or (volume.status.get("phase") == "Bound" and manifest.dumped)
            ):
                volumes.append((volume, manifest))
        return volumes


def volume_document(manifest: Manifest) -> Doc:
    base = manifest.running.document() if manifest.running else {"status": {"phase": "Available"}}
    return merged(merged({"spec": {"volumeMode": "Filesystem"}}, base), manifest.document())


def _suits(volume: _Stored, claim: _Stored, class_name: str | None) -> bool:
    selector = claim.spec.selector
    return (
        (volume.class_name or "") == (class_name or "")
        and volume.size >= claim.size
        and volume.spec.access_modes >= claim.spec.access_modes
        and volume.spec.volume_mode == claim.spec.volume_mode
        and (selector is None or compile_selector(selector).matches(volume.metadata.labels))
    )
