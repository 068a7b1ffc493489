"""Why a pod that has a node is still Pending. The scheduler is done with it; its kubelet is not."""

from bayplan._objects import Pod, all_claims
from bayplan._objects.pod_facts import has_started
from bayplan._wording import some

_STARTING = ("ContainerCreating", "PodInitializing")
_IMAGE_FAULTS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


def why_not_started(pod: Pod) -> str:
    """Empty for a pod that runs, or that has no node."""
    status = pod.status
    if not pod.node_name or status.phase != "Pending" or pod.terminating:
        return ""
    if (ready := status.condition("Ready")) and ready.reason == "FailedAttachVolume":
        return ready.message
    if fault := container_fault(pod):
        return fault
    if has_started(pod) and not (pod.spec.node_name and status.container_statuses):
        return ""
    if not status.container_statuses:
        return "the kubelet has not reported on its containers"
    if (sandbox := status.condition("PodReadyToStartContainers")) and sandbox.status == "False":
        claims = f" ({some(all_claims(pod), 1)})" if all_claims(pod) else ""
        return f"it waits for a volume to mount{claims}, for its network or for an image"
    if (initialized := status.condition("Initialized")) and initialized.status == "False":
        return "its init containers have not finished"
    return "its containers are still being created"


def container_fault(pod: Pod) -> str:
    """What the kubelet holds against the first container that is not merely starting."""
    for each in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        reason = each.state.waiting.reason if each.state.waiting else ""
        if reason in _IMAGE_FAULTS:
            containers = (*pod.spec.init_containers, *pod.spec.containers)
            image = next((c.image for c in containers if c.name == each.name), "")
            return f"container {each.name} cannot pull the image {image} ({reason})"
        if reason and reason not in _STARTING:
            return f"container {each.name} cannot start ({reason})"
    return ""
