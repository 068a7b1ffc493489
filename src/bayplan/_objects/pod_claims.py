"""The PersistentVolumeClaims and ResourceClaims that a pod uses."""

from collections.abc import Iterator

from .pod import Pod
from .podspec import Volume


def claim_name(pod: Pod, volume: Volume) -> str | None:
    if volume.persistent_volume_claim is not None:
        return volume.persistent_volume_claim.claim_name
    return None if volume.ephemeral is None else f"{pod.name}-{volume.name}"


def has_claims(pod: Pod) -> bool:
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None or volume.ephemeral is not None:
            return True
    return False


def all_claims(pod: Pod) -> list[str]:
    """The names of the PersistentVolumeClaims that the pod mounts."""
    return [name for volume in pod.spec.volumes if (name := claim_name(pod, volume)) is not None]


def named_claims(pod: Pod) -> list[str]:
    """The claims that the pod's spec names, which leaves out those of ephemeral volumes."""
    names = []
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None:
            names.append(volume.persistent_volume_claim.claim_name)
    return names


def resource_claim_names(pod: Pod) -> Iterator[tuple[str | None, bool]]:
    """Each ResourceClaim's name (None until it is made), and whether it comes from a template."""
    generated = {s.name: s.resource_claim_name for s in pod.status.resource_claim_statuses}
    for entry in pod.spec.resource_claims:
        if entry.resource_claim_name is not None:
            yield entry.resource_claim_name, False
        elif entry.name not in generated:
            yield None, True
        elif generated[entry.name] is not None:  # Otherwise the pod needs no claim for this entry.
            yield generated[entry.name], True
