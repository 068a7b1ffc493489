"""The in-tree disks that scheduling has rules for. Pods and PersistentVolumes name them alike."""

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
