"""What the volume plugins share: faults in claims, and in-tree disks as CSI drivers see them."""

import re
from urllib.parse import unquote

from msgspec.structs import replace

import bayplan.objects as k8s
from bayplan import Pod, SchedulingError

from .helpers import Labels

Claim = k8s.PersistentVolumeClaim

BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
BETA_REGION = "failure-domain.beta.kubernetes.io/region"
ZONE_SEPARATOR = "__"
_EBS_URL = re.compile(r"aws://[^/]*/+(vol-[^/?#]*)/*([?#].*)?")


class Untranslatable(SchedulingError):
    """No CSI driver could make sense of an in-tree disk."""


def csi_handle(source: k8s.DiskSources, labels: Labels) -> str:
    """The driver's name for a disk that has a migration."""
    if (gce := source.gce_persistent_disk) is not None:
        return f"projects/UNSPECIFIED/{_gce_location(labels)}/disks/{gce.pd_name}"
    if (azure := source.azure_disk) is not None:
        if azure.kind.lower() != "managed":
            raise Untranslatable(f"kind({azure.kind}) is not supported in csi migration")
        return azure.disk_uri
    disk = source.aws_elastic_block_store or source.cinder or source.portworx_volume
    assert disk is not None
    if disk is not source.aws_elastic_block_store or not disk.volume_id.startswith("aws://"):
        return disk.volume_id
    if (url := _EBS_URL.fullmatch(disk.volume_id)) is None:
        raise Untranslatable(f"Invalid format for AWS volume ({disk.volume_id})")
    return unquote(url[1])


def csi_affinity(
    volume: k8s.PersistentVolume, migration: k8s.Migration
) -> k8s.NodeSelectorTerms | None:
    """The volume's node affinity, with its zones under the driver's own label."""
    required, labels = volume.spec.node_affinity.required, volume.metadata.labels
    csi_handle(volume.spec, labels)  # Raises for a disk that the driver would refuse.
    if not migration.zone_key:
        return required
    terms = required.node_selector_terms if required else ()
    expressions = [each for term in terms for each in term.match_expressions]
    # The affinity, or else the labels, say which generation of the well-known labels is meant.
    seen = {each.key for each in expressions} & {k8s.ZONE, BETA_ZONE} or labels.keys()
    zone = BETA_ZONE if BETA_ZONE in seen and k8s.ZONE not in seen else k8s.ZONE

    valued = {each.key for each in expressions if each.values}
    wanted = {zone: migration.zone_key} | ({BETA_REGION: k8s.REGION} if zone == BETA_ZONE else {})
    renamed = {old: new for old, new in wanted.items() if old in valued}
    added: tuple[k8s.Expression, ...] = ()
    zones = tuple(filter(None, labels.get(zone, "").split(ZONE_SEPARATOR)))
    if zones and zone not in valued:
        added = (k8s.Expression(migration.zone_key, "In", zones),)
        terms = terms or (k8s.NodeSelectorTerm(),)

    def translate(term: k8s.NodeSelectorTerm) -> k8s.NodeSelectorTerm:
        kept = (replace(e, key=renamed.get(e.key, e.key)) for e in term.match_expressions)
        return replace(term, match_expressions=(*kept, *added))

    return k8s.NodeSelectorTerms(tuple(map(translate, terms))) if terms else required


def _gce_location(labels: Labels) -> str:
    zones = (labels.get(BETA_ZONE) or labels.get(k8s.ZONE, "")).split(ZONE_SEPARATOR)
    if len(zones) == 1:
        return f"zones/{zones[0] or 'UNSPECIFIED'}"
    regions = {zone.rpartition("-")[0] for zone in zones}
    if len(regions) > 1 or any(zone.count("-") != 2 for zone in zones):
        raise Untranslatable(f"zones {', '.join(zones)} are not those of one GCE region")
    return f"regions/{regions.pop()}"


def mounts(pod: Pod, claim: Claim) -> bool:
    return claim.metadata.namespace == pod.namespace and claim.metadata.name in k8s.all_claims(pod)


def ownership_fault(pod: Pod, claim: Claim) -> str:
    """Why an ephemeral volume may not use the claim that has its name, if it may not."""
    owner = claim.metadata.controller
    if owner is not None and owner.uid == pod.uid:
        return ""
    name = f"{pod.namespace}/{claim.metadata.name}"
    return f"PVC {name} was not created for pod {pod.key} (pod is not owner)"


def claim_not_found(name: str) -> str:
    return f'persistentvolumeclaim "{name}" not found'
