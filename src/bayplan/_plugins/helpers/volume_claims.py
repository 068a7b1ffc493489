"""Which claims a pod mounts."""

from bayplan._objects import Pod
from bayplan._objects.podspec import Volume
from bayplan._objects.storage import PersistentVolumeClaim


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
    return [name for volume in pod.spec.volumes if (name := claim_name(pod, volume)) is not None]


def named_claims(pod: Pod) -> list[str]:
    """Without those made for the pod's ephemeral volumes."""
    names = []
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None:
            names.append(volume.persistent_volume_claim.claim_name)
    return names


def mounts(pod: Pod, claim: PersistentVolumeClaim) -> bool:
    return claim.metadata.namespace == pod.namespace and claim.metadata.name in all_claims(pod)


def ownership_fault(pod: Pod, claim: PersistentVolumeClaim) -> str:
    """Why an ephemeral volume may not use the claim that has its name, if it may not."""
    owner = claim.metadata.controller
    if owner is not None and owner.uid == pod.uid:
        return ""
    name = f"{pod.namespace}/{claim.metadata.name}"
    return f"PVC {name} was not created for pod {pod.key} (pod is not owner)"


def claim_not_found(name: str) -> str:
    return f'persistentvolumeclaim "{name}" not found'
