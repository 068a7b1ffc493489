"""What a pod's spec allows it, and how the kubelet ranks it."""

from collections.abc import Iterator
from math import inf

import msgspec

from bayplan._objects import Pod, amount
from bayplan._objects.podspec import Container
from bayplan._objects.quantity import canonical

from .annotations import PodScript
from .curve import Curve
from .machine import DISK

_SYSTEM_CRITICAL = 2_000_000_000
_MIRROR = "kubernetes.io/config.mirror"


class StorageLimit(msgspec.Struct, frozen=True):
    used: Curve
    limit: int
    message: str


def is_critical(pod: Pod) -> bool:
    return pod.priority >= _SYSTEM_CRITICAL or _MIRROR in pod.metadata.annotations


def is_best_effort(pod: Pod) -> bool:
    spec = pod.spec
    sized = [spec.resources, *(c.resources for c in (*spec.containers, *spec.init_containers))]
    return not any(
        amount(name, sizes.get(name, 0))
        for resources in filter(None, sized)
        for sizes in (resources.requests, resources.limits)
        for name in ("cpu", "memory")
    )


def memory_limit(pod: Pod) -> float:
    """The pod's own, or its containers' together if each of them has one."""
    if pod.spec.resources and (own := pod.spec.resources.limits.get("memory")):
        return amount("memory", own) or inf
    limits = [_limit(container, "memory") for container in _running(pod)]
    return sum(limits) if limits and all(limits) else inf


def storage_limits(pod: Pod, script: PodScript, image_disk: bool) -> Iterator[StorageLimit]:
    """In the order that the kubelet checks them."""
    for volume in pod.spec.volumes:
        used = script.volumes.get(volume.name)
        if used and volume.empty_dir and (limit := amount(DISK, volume.empty_dir.size_limit)):
            size = canonical(DISK, limit)
            message = f'Usage of EmptyDir volume "{volume.name}" exceeds the limit "{size}". '
            yield StorageLimit(used, limit, message)
    if (used := script.usage.get("disk")) is None:
        return
    together = sum(_limit(container, DISK) for container in _running(pod))
    if limit := max([together, *(_limit(each, DISK) for each in pod.spec.init_containers)]):
        message = "Pod ephemeral local storage usage exceeds the total limit of containers"
        yield StorageLimit(used, limit, f"{message} {canonical(DISK, limit)}. ")
    # On a disk of their own, writable layers do not count against a container's limit.
    for container in () if image_disk else pod.spec.containers:
        if (used := script.containers.get(container.name)) and (limit := _limit(container, DISK)):
            message = f"Container {container.name} exceeded its local ephemeral storage limit"
            yield StorageLimit(used, limit, f'{message} "{canonical(DISK, limit)}". ')


def _running(pod: Pod) -> list[Container]:
    sidecars = (each for each in pod.spec.init_containers if each.restart_policy == "Always")
    return [*pod.spec.containers, *sidecars]


def _limit(container: Container, resource: str) -> int:
    return amount(resource, container.resources.limits.get(resource, 0))
