"""The attach-detach controller. The scheduler lets pods on two nodes claim one ReadWriteOnce disk,
and it is attaching the disk that fails: the later pod has a node, but does not start."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from bayplan._manifests.manifest import Key
from bayplan._objects import (
    CSI_DRIVER,
    POD,
    VOLUME,
    VOLUME_ATTACHMENT,
    VOLUME_CLAIM,
    Kind,
    Pod,
    all_claims,
    has_claims,
    named_claims,
)
from bayplan._objects.pod_facts import has_started
from bayplan._objects.podspec import Condition
from bayplan._objects.storage import PersistentVolume, VolumeAttachment
from bayplan._world.journal import Finding
from bayplan._world.world import Controller, World

from .volumes import ONE_NODE_MODES


class AttachDetachController(Controller):
    watches = (POD, VOLUME_ATTACHMENT)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._attachments: dict[tuple[str, str], VolumeAttachment] = {}
        """By node and volume."""
        self._waiting: dict[str, Pod] = {}
        """By uid: the pods that wait for a disk, as they were before they were marked."""

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is VOLUME_ATTACHMENT:
            if old is not None:
                self._attachments.pop(_attaches(old), None)
            if new is not None:
                self._attachments[_attaches(new)] = new
        elif (new or old).spec.volumes and has_claims(new or old):
            if new is None and old.node_name:
                self._pod_left(old)
            elif new is not None and new.node_name and not (old and old.node_name):
                self._pod_came(new)

    def findings(self) -> Iterator[Finding]:
        found = {self.world.workloads.name_of(pod): pod for pod in self._waiting.values()}
        for name, pod in found.items():
            message = f"{pod.name} has a node, but cannot start: {self.obstacle(pod)}"
            yield Finding("MultiAttach", "error", name, message)

    @cached_property
    def _users(self) -> dict[Key, dict[str, dict[str, Pod]]]:
        """For each claim, the pods that have it mounted, by node and then by uid."""
        users: dict[Key, dict[str, dict[str, Pod]]] = {}
        bound = (pod for pod in self.api.objects[POD].values() if pod.node_name and has_claims(pod))
        for pod in sorted(bound, key=has_started, reverse=True):
            for name in all_claims(pod):
                nodes = users.setdefault((pod.namespace, name), {})
                nodes.setdefault(pod.node_name, {})[pod.uid] = pod
        return users

    def _pod_came(self, pod: Pod) -> None:
        for name in all_claims(pod):
            nodes = self._users.setdefault((pod.namespace, name), {})
            nodes.setdefault(pod.node_name, {})[pod.uid] = pod
        # A pod that was given with its node is taken to run there.
        if not pod.spec.node_name and (obstacle := self.obstacle(pod)):
            self._waiting[pod.uid] = pod
            unready = Condition("Ready", "False", "FailedAttachVolume", obstacle)
            self.api.put(POD, replace(pod, status=replace(pod.status, conditions=(unready,))))

    def _pod_left(self, pod: Pod) -> None:
        self._waiting.pop(pod.uid, None)
        for name in all_claims(pod):
            nodes = self._users.get((pod.namespace, name), {})
            nodes.get(pod.node_name, {}).pop(pod.uid, None)
            if nodes.get(pod.node_name):
                continue
            nodes.pop(pod.node_name, None)
            volume = self._volume(name, pod.namespace)
            if volume and (found := self._attachments.get((pod.node_name, volume.metadata.name))):
                self.api.remove(VOLUME_ATTACHMENT, found)
            for other in next(iter(nodes.values()), {}).values():
                if other.uid in self._waiting and not self.obstacle(other):
                    waited = self._waiting.pop(other.uid)
                    if self.api.current(waited):
                        self.api.put(POD, waited)

    def obstacle(self, pod: Pod) -> str:
        """A disk goes to the node that asked for it first."""
        for name in all_claims(pod):
            nodes = self._users[pod.namespace, name]
            staying = (
                n for n, pods in nodes.items() if any(not p.terminating for p in pods.values())
            )
            holder = next(staying, pod.node_name)
            if holder != pod.node_name and self._attaches_once(self._volume(name, pod.namespace)):
                user = next(iter(nodes[holder].values())).name
                return f"the ReadWriteOnce disk of claim {name} is attached to {holder} for {user}"
        return ""

    def one_node_claim(self, pod: Pod) -> str:
        """A claim that the pod's replacement would share, and whose disk only one node can have."""
        claims = named_claims(pod)
        return next((c for c in claims if self._attaches_once(self._volume(c, pod.namespace))), "")

    def _volume(self, claim_name: str, namespace: str) -> PersistentVolume | None:
        claim = self.api.find(VOLUME_CLAIM, claim_name, namespace)
        volume: PersistentVolume | None = claim and self.api.find(VOLUME, claim.spec.volume_name)
        return volume

    def _attaches_once(self, volume: PersistentVolume | None) -> bool:
        if volume is None or not ONE_NODE_MODES.issuperset(volume.spec.access_modes):
            return False
        spec = volume.spec
        if spec.csi is None:
            disks = spec.aws_elastic_block_store, spec.azure_disk, spec.cinder, spec.iscsi
            return any((*disks, spec.gce_persistent_disk, spec.portworx_volume, spec.rbd))
        driver = self.api.find(CSI_DRIVER, spec.csi.driver)
        return driver is None or bool(driver.spec.attach_required)


def _attaches(attachment: VolumeAttachment) -> tuple[str, str]:
    return attachment.spec.node_name, attachment.spec.source.persistent_volume_name
