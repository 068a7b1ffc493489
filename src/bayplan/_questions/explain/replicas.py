"""Which pods are replicas of each other, so that one explanation serves them all."""

from collections.abc import Hashable

import msgspec

from bayplan._objects import Pod
from bayplan._objects.podspec import Volume


def replica_key(pod: Pod) -> Hashable:
    """Equal for replicas of one template. They may still differ in labels and volumes."""
    owner = pod.metadata.controller or pod.uid
    return pod.namespace, owner, pod.node_name, pod.priority, frozenset(pod.requests.items())


def scheduling_key(pod: Pod) -> Hashable:
    """Equal for pods that no built-in plugin can tell apart, unless one is nominated."""
    spec = pod.spec
    # A volume with no field that we read is left out: each pod's token has a name of its own.
    volumes = tuple(v for v in spec.volumes if v != Volume(name=v.name))
    if spec.resource_claims or any(volume.ephemeral is not None for volume in volumes):
        return pod.uid
    meta = pod.metadata
    placed_by = msgspec.structs.replace(spec, volumes=volumes), meta.labels, meta.annotations
    return replica_key(pod), msgspec.msgpack.encode(placed_by)
