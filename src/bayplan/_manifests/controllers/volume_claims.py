"""Claims from manifests, as admission and the volume controller would leave them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import msgspec

from bayplan._errors import InputError
from bayplan._manifests.inventory import Inventory, decode
from bayplan._manifests.manifest import Key, Manifest, as_stored
from bayplan._objects import (
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    Doc,
    Kind,
    ObjectMeta,
    dig,
    merge_patch,
)
from bayplan._objects.meta import is_subdomain
from bayplan._objects.storage import (
    BIND_COMPLETED,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)

_IS_DEFAULT = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


class VolumeClaims:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._made: dict[Key, Doc] = {}
        self._taken: set[str] = set()
        """The volumes that were given to claims here. The inventory still shows them unbound."""

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        before = dict(self._made), set(self._taken)
        try:
            yield
        except InputError:
            self._made, self._taken = before
            self.refresh()
            raise

    def refresh(self) -> None:
        """Call this when the inventory's classes or volumes have changed."""
        for cached in ("_classes", "_default_class", "_unbound"):
            vars(self).pop(cached, None)

    def __contains__(self, claim: Key) -> bool:
        return claim in self._made or claim in self._inventory.manifests[VOLUME_CLAIM]

    def document(self, claim: Key) -> Doc | None:
        manifest = self._inventory.manifests[VOLUME_CLAIM].get(claim)
        return as_stored(manifest) if manifest else self._made.get(claim)

    def claim(
        self, template: Doc, namespace: str, name: str, about: object, owner: Doc | None = None
    ) -> Iterator[tuple[Kind[Any], Any]]:
        """As `admit`, from a template."""
        given = {k: v for k in ("labels", "annotations") if (v := dig(template, "metadata", k))}
        uid = f"{owner['uid'] if owner else namespace}/{VOLUME_CLAIM.kind}/{name}"
        metadata = given | {"namespace": namespace, "name": name, "uid": uid}
        if owner:
            metadata["ownerReferences"] = [owner]
        return self.admit({"metadata": metadata, "spec": template.get("spec", {})}, about)

    def admit(self, document: Doc, about: object) -> Iterator[tuple[Kind[Any], Any]]:
        """A new claim, after the volume that it is bound to at once, if there is one.

        That volume is new, or takes the place of the input's unbound one.
        """
        document = merge_patch({"spec": {}, "status": {"phase": "Pending"}}, document)
        claim = VOLUME_CLAIM.convert(document)
        classless = not claim.class_name and "storageClassName" not in document["spec"]
        if classless and self._default_class:
            document["spec"] = document["spec"] | {"storageClassName": self._default_class}
            claim = VOLUME_CLAIM.convert(document)
        meta = claim.metadata
        volume = None
        if not claim.bound:
            volume = self._take_volume(claim)
            if not (volume or claim.spec.volume_name) and (classless or claim.class_name):
                volume = self._provision(claim, about)
        if volume:
            reference = {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
            bound = {"status": {"phase": "Bound"}}
            yield (
                VOLUME,
                VOLUME.convert(merge_patch(volume, bound | {"spec": {"claimRef": reference}})),
            )
            binding = {
                "metadata": {"annotations": {BIND_COMPLETED: "yes"}},
                "spec": {"volumeName": volume["metadata"]["name"]},
            }
            document = merge_patch(document, binding | bound)
        self._made[meta.namespace, meta.name] = document
        yield VOLUME_CLAIM, VOLUME_CLAIM.convert(document)

    def _take_volume(self, claim: PersistentVolumeClaim) -> Doc | None:
        """The volume that the controller gives a claim without waiting for the scheduler."""
        unbound, storage_class = self._unbound, self._classes.get(claim.class_name)
        if name := claim.spec.volume_name:
            named = [unbound[name]] if name in unbound else []
            fitting = [(v, m) for v, m in named if v.names(claim) or (v.free and v.can_hold(claim))]
        else:
            fitting = [(v, m) for v, m in unbound.values() if v.names(claim) and v.can_hold(claim)]
            if not fitting and not (storage_class and storage_class.waits):
                fitting = [
                    (v, m)
                    for v, m in unbound.values()
                    if v.free and v.class_name == claim.class_name and v.suits(claim)
                ]
        if not fitting:
            return None
        _, best = min(fitting, key=lambda pair: (len(pair[0].spec.access_modes), pair[0].size))
        del unbound[best.name]
        self._taken.add(best.name)
        return as_stored(best)

    def _provision(self, claim: PersistentVolumeClaim, about: object) -> Doc | None:
        warn, class_name = self._inventory.warnings.add, claim.class_name
        name = provisioned_name(claim)
        spec: Doc = {
            "accessModes": list(claim.spec.access_modes),
            "capacity": {"storage": claim.size},
            "storageClassName": class_name,
            "volumeMode": claim.spec.volume_mode,
        }
        if storage_class := self._classes.get(class_name):
            if storage_class.waits or not storage_class.provisions:
                return None
            warn(
                f"StorageClass {class_name!r} makes volumes before pods are placed; the claim is "
                "taken to get one that suits every node the class allows, but a zonal volume "
                "would pin its pod",
                about,
            )
            spec["csi"] = {"driver": storage_class.provisioner, "volumeHandle": name}
            if terms := [
                {"matchExpressions": [_one_of(each) for each in term.match_label_expressions]}
                for term in storage_class.allowed_topologies
            ]:
                spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        elif self._classes or self._inventory.has_cluster:
            lack = f"StorageClass {class_name!r}" if class_name else "default StorageClass"
            warn(f"there is no {lack}, so the claim stays unbound and its pod Pending", about)
            return None
        else:
            warn(
                "the input has no StorageClasses, so the claim is taken to get a volume that every "
                "node can reach; zones and attach limits may allow less",
                about,
            )
        return {"metadata": {"name": name, "uid": name}, "spec": spec}

    @cached_property
    def _classes(self) -> dict[str, StorageClass]:
        inventory = self._inventory
        return {m.name: decode(m, STORAGE_CLASS, inventory) for m in inventory[STORAGE_CLASS]}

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
    def _unbound(self) -> dict[str, tuple[PersistentVolume, Manifest]]:
        left = (m for m in self._inventory[VOLUME] if m.name not in self._taken)
        volumes = ((decode(m, VOLUME, self._inventory), m) for m in left)
        return {m.name: (v, m) for v, m in volumes if v.status.phase in ("Available", "Pending")}


def _one_of(requirement: object) -> Doc:
    return {**msgspec.to_builtins(requirement), "operator": "In"}


def provisioned_name(claim: PersistentVolumeClaim) -> str:
    """Of the volume made for a claim. A made-up uid is no valid name, so it is hashed into one."""
    meta = claim.metadata
    if is_subdomain(meta.uid):
        return f"pvc-{meta.uid}"
    return f"pvc-{uuid5(NAMESPACE_OID, f'{meta.namespace}/{meta.name}/{meta.uid}')}"
