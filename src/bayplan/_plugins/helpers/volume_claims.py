"""Which claims a pod mounts."""

from bayplan._objects import Pod, all_claims
from bayplan._objects.storage import PersistentVolumeClaim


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
