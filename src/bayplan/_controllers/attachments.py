"""The attach-detach controller. The scheduler lets pods on two nodes claim one ReadWriteOnce disk,
and it is attaching the disk that fails: the later pod has a node, but does not start.
Nor does the scheduler ask whether a node runs the CSI driver that has to mount a volume."""

from collections.abc import Iterator, Set
from functools import cached_property
from typing import Any, Literal

from msgspec.structs import replace

from bayplan._manifests.manifest import Key
from bayplan._objects import (
    CSI_DRIVER,
    CSI_MIGRATIONS,
    CSI_NODE,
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

_MIGRATED_DRIVERS = {each.driver for each in CSI_MIGRATIONS.values()}


class AttachDetachController(Controller):
    watches = (POD, VOLUME_ATTACHMENT, CSI_NODE)

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._attachments: dict[tuple[str, str], VolumeAttachment] = {}
        """By node and volume."""
        self._waiting: dict[str, Pod] = {}
        """By uid: the pods that wait for a disk, as they were before they were marked."""
        self._lacking: dict[str, tuple[set[str], bool]] = {}
        """By driver: the nodes that do not run it, and whether any other does."""

    def changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is CSI_NODE:
            if (old or new).metadata.resource_version:
                self._lacking.clear()
        elif kind is VOLUME_ATTACHMENT:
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
            yield Finding(self.reason_for(pod), "error", name, message)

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

    def reason_for(self, pod: Pod) -> Literal["MissingDriver", "MultiAttach"]:
        """Of a pod that has an `obstacle`."""
        return "MissingDriver" if self.missing_driver(pod, pod.node_name) else "MultiAttach"

    def missing_driver(self, pod: Pod, node_name: str) -> str:
        for name in all_claims(pod):
            volume = self._volume(name, pod.namespace)
            if volume and node_name in self._nodes_without_driver(volume):
                driver = volume.spec.csi and volume.spec.csi.driver
                return f"{node_name} does not run the CSI driver {driver}, which claim {name} needs"
        return ""

    def may_miss_a_driver(self, pod: Pod) -> bool:
        """Whether some node could not mount its volumes."""
        volumes = (self._volume(name, pod.namespace) for name in all_claims(pod))
        return any(self._nodes_without_driver(each) for each in volumes if each)

    def _nodes_without_driver(self, volume: PersistentVolume) -> Set[str]:
        """Only a cluster's own CSINodes are sure to list every driver."""
        if volume.spec.csi is None:
            return set()
        name = volume.spec.csi.driver
        if name not in self._lacking:
            stored = [e for e in self.api.objects[CSI_NODE].values() if e.metadata.resource_version]
            lacking = [e for e in stored if all(own.name != name for own in e.spec.drivers)]
            self._lacking[name] = {e.metadata.name for e in lacking}, len(lacking) < len(stored)
        nodes, runs_somewhere = self._lacking[name]
        if self.api.find(CSI_DRIVER, name):  # One in a manifest is about to be installed.
            return nodes if self._was_installed(name) else set()
        # A volume that was made here names its provisioner, which need not be a CSI driver.
        is_csi = runs_somewhere or volume.metadata.resource_version or name in _MIGRATED_DRIVERS
        return nodes if is_csi else set()

    def _was_installed(self, driver: str) -> bool:
        manifest = self.world.inventory.manifests[CSI_DRIVER].get(("", driver))
        return bool(manifest and manifest.dump)

    def obstacle(self, pod: Pod) -> str:
        """Why the pod's volumes are not mounted. A disk goes to the node that asked first."""
        if why := self.missing_driver(pod, pod.node_name):
            return why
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
