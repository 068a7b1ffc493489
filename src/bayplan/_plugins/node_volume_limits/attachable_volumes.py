"""Which CSI volumes a pod needs attached to its node."""

from collections.abc import Iterator
from typing import NamedTuple

from bayplan._framework import Handle
from bayplan._objects import CSI_MIGRATIONS, STORAGE_CLASS, VOLUME, VOLUME_CLAIM, Labels, Pod
from bayplan._objects.disks import PORTWORX, DiskSources, Migration, migration_of
from bayplan._objects.pod_claims import claim_name
from bayplan._objects.podspec import Volume
from bayplan._objects.storage import PersistentVolumeClaim, VolumeAttachment

from ..helpers.csi_translation import Untranslatable, csi_handle


class VolumeId(NamedTuple):
    driver: str
    handle: str | tuple[str, str]
    """A claim's namespace and name stand in for a volume that does not exist yet."""


class AttachableVolume(NamedTuple):
    id: VolumeId
    if_migrated: bool = False
    """An in-tree Portworx disk, which counts only on nodes that say they hand those to CSI."""


def may_attach(volume: Volume) -> bool:
    return (
        volume.persistent_volume_claim is not None
        or volume.ephemeral is not None
        or migration_of(volume) is not None
    )


class VolumeLookup:
    def __init__(self, handle: Handle) -> None:
        self.claims = handle.watch(VOLUME_CLAIM)
        self.volumes = handle.watch(VOLUME)
        self.classes = handle.watch(STORAGE_CLASS)

    def of_pod(self, pod: Pod) -> Iterator[AttachableVolume]:
        """Leaves out what cannot be looked up, such as the volume of a claim that is gone."""
        for volume in pod.spec.volumes:
            if (name := claim_name(pod, volume)) is None:
                attachable = _in_tree(volume, {})
            else:
                claim = self.claims.get(name, pod.namespace)
                attachable = None if claim is None else self._of_claim(claim)
            if attachable is not None:
                yield attachable

    def of_attachment(self, attachment: VolumeAttachment) -> VolumeId | None:
        volume = self.volumes.get(attachment.spec.source.persistent_volume_name)
        if volume is None or volume.spec.csi is None:
            return None
        return VolumeId(attachment.spec.attacher, volume.spec.csi.volume_handle)

    def _of_claim(self, claim: PersistentVolumeClaim) -> AttachableVolume | None:
        if (volume := self.volumes.get(claim.spec.volume_name)) is not None:
            if (csi := volume.spec.csi) is not None:
                return AttachableVolume(VolumeId(csi.driver, csi.volume_handle))
            return _in_tree(volume.spec, volume.metadata.labels)
        if (storage_class := self.classes.get(claim.class_name)) is None:
            return None
        stand_in = claim.metadata.namespace, claim.metadata.name
        if (migration := CSI_MIGRATIONS.get(storage_class.provisioner)) is not None:
            return _migrated(migration, stand_in)
        return AttachableVolume(VolumeId(storage_class.provisioner, stand_in))


def _in_tree(source: DiskSources, labels: Labels) -> AttachableVolume | None:
    if (migration := migration_of(source)) is None:
        return None
    try:
        return _migrated(migration, csi_handle(source, labels))
    except Untranslatable:
        return None


def _migrated(migration: Migration, handle: str | tuple[str, str]) -> AttachableVolume:
    return AttachableVolume(VolumeId(migration.driver, handle), migration is PORTWORX)
