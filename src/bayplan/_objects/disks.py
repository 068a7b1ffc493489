"""The in-tree disks that scheduling has rules for. Pods and PersistentVolumes name them alike."""

from typing import NamedTuple

from msgspec import field

from .meta import Fields


class DiskById(Fields, frozen=True):
    volume_id: str = field(name="volumeID")


class GceDisk(Fields, frozen=True):
    pd_name: str
    read_only: bool = False


class AzureDisk(Fields, frozen=True):
    disk_uri: str = field(name="diskURI")
    kind: str = "Shared"


class IscsiDisk(Fields, frozen=True):
    iqn: str
    read_only: bool = False


class RbdImage(Fields, frozen=True):
    image: str
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    read_only: bool = False


class DiskSources(Fields, frozen=True, kw_only=True):
    """At most one is set."""

    aws_elastic_block_store: DiskById | None = None
    azure_disk: AzureDisk | None = None
    cinder: DiskById | None = None
    gce_persistent_disk: GceDisk | None = None
    iscsi: IscsiDisk | None = None
    portworx_volume: DiskById | None = None
    rbd: RbdImage | None = None


class Migration(NamedTuple):
    """An in-tree volume plugin, and the CSI driver that has taken it over."""

    plugin: str
    driver: str
    zone_key: str = ""
    """The label that stands in for the zone in a volume's node affinity."""


EBS = Migration("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone")
GCE = Migration("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "topology.gke.io/zone")
AZURE = Migration("kubernetes.io/azure-disk", "disk.csi.azure.com")
CINDER = Migration(
    "kubernetes.io/cinder", "cinder.csi.openstack.org", "topology.cinder.csi.openstack.org/zone"
)
PORTWORX = Migration("kubernetes.io/portworx-volume", "pxd.portworx.com")
CSI_MIGRATIONS = {each.plugin: each for each in (EBS, GCE, AZURE, CINDER, PORTWORX)}


def migration_of(source: DiskSources) -> Migration | None:
    if source.aws_elastic_block_store is not None:
        return EBS
    if source.gce_persistent_disk is not None:
        return GCE
    if source.azure_disk is not None:
        return AZURE
    if source.cinder is not None:
        return CINDER
    return None if source.portworx_volume is None else PORTWORX
