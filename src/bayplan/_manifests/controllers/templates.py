"""A workload's pod template, as its controller and then the API server would fill it in."""

from __future__ import annotations

from typing import Any

import msgspec

from bayplan._manifests.admission.plugins import merge_label_keys
from bayplan._manifests.admission.resources import containers
from bayplan._manifests.admission.validation import check_pod
from bayplan._manifests.catalog import CRON_JOB, DAEMON_SET, DEPLOYMENT, JOB
from bayplan._manifests.controllers.pod_factory import PodFactory, digest, owner_reference
from bayplan._manifests.controllers.workload import Workload
from bayplan._manifests.manifest import Made, error_context
from bayplan._objects import (
    POD,
    REPLICA_SET,
    REQUIRED,
    STATEFUL_SET,
    Doc,
    NodeObject,
    Pod,
    copied,
    dig,
)
from bayplan._objects.taints import untolerated

TEMPLATE_HASH = "pod-template-hash"
REVISION_HASH = "controller-revision-hash"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
POD_NAME = "statefulset.kubernetes.io/pod-name"
POD_INDEX = "apps.kubernetes.io/pod-index"

_DAEMON_TOLERATIONS = (
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
)


class Template:
    """Makes the pods of one revision of a workload."""

    def __init__(self, workload: Workload, factory: PodFactory) -> None:
        self.workload, self._factory = workload, factory
        self._about, kind = workload.manifest, workload.kind
        template = copied(workload.spec.template)
        with error_context(self._about, f"{workload.spec_path}.template."):
            check_pod(template)
            if kind is DAEMON_SET:
                _tolerate_as_daemon(template["spec"])
            factory.admission.admit(template["spec"], workload.namespace, self._about)
        selects = kind not in (JOB, CRON_JOB) or workload.spec.manual_selector
        if selects and not workload.selector.matches(workload.template_labels):
            with error_context(self._about):
                raise ValueError(f"{workload.spec_path}.selector: does not match the pods' labels")
        self._spec: Doc = template["spec"]
        self._annotations: dict[str, str] = dig(template, "metadata", "annotations") or {}
        # A snapshot trims templates, and must lead to the same names as its cluster.
        version = workload.spec.template if workload.is_applied else workload.uid
        self.revision = digest(msgspec.json.encode(version, order="sorted"), 10)
        if kind is STATEFUL_SET:
            self.revision = f"{workload.name}-{self.revision}"
        self.owner = owner_reference(kind, workload.name, workload.uid)
        if kind is DEPLOYMENT:
            name = f"{workload.name}-{self.revision}"
            self.owner = owner_reference(REPLICA_SET, name, f"{workload.uid}/{self.revision}")
        elif kind is CRON_JOB:
            self.owner = owner_reference(JOB, f"{workload.name}-next", f"{workload.uid}/next")
        self._probe: Pod | None = None

    def take_revision_of(self, pod: Pod) -> None:
        """Take the revision of a running pod, so that new pods spread and select as one with it."""
        label = TEMPLATE_HASH if self.workload.kind is DEPLOYMENT else REVISION_HASH
        if pod.metadata.controller and self.workload.kind is not CRON_JOB:
            self.revision = pod.labels.get(label, self.revision)
            self.owner = msgspec.to_builtins(pod.metadata.controller)

    def copy_injected_containers(self, pod: Pod, made_from: Template) -> None:
        """Add the containers that webhooks gave a running pod, such as a service mesh's proxy."""
        named = {each.get("name") for each in containers(made_from._spec) + containers(self._spec)}
        spec = copied(pod.spec)
        for field in ("initContainers", "containers"):
            if injected := [each for each in spec.get(field, ()) if each.get("name") not in named]:
                self._spec[field] = injected + self._spec.get(field, [])

    def admitted(self, own_labels: dict[str, str] | None = None) -> Doc:
        labels = self.workload.template_labels | self._controller_labels() | (own_labels or {})
        metadata = {
            "namespace": self.workload.namespace,
            "labels": labels,
            "annotations": dict(self._annotations),
            "ownerReferences": [self.owner],
        }
        spec = copied(self._spec)
        merge_label_keys(spec, labels)
        return {"metadata": metadata, "spec": spec}

    def replicas(self, count: int) -> Made:
        prefix = f"{self.owner['name']}-"
        return self._factory.create_many(self.admitted(), prefix, count, self._about)

    def indexed(self, index: int) -> Made:
        """One pod of an Indexed Job."""
        pod = self.admitted({COMPLETION_INDEX: str(index)})
        pod["metadata"]["annotations"][COMPLETION_INDEX] = str(index)
        name = self._factory.fresh_name(self.workload.namespace, f"{self.owner['name']}-{index}-")
        return self._factory.create(pod, name, self._about)

    def ordinal(self, index: int) -> Made:
        """One pod of a StatefulSet, with those of its claims that do not exist yet."""
        workload, storage = self.workload, self._factory.volume_claims
        name = f"{workload.name}-{index}"
        pod = self.admitted({POD_NAME: name, POD_INDEX: str(index)})
        made: Made = []
        volumes: dict[str, Any] = {}
        for number, template in enumerate(workload.spec.volume_claim_templates):
            with error_context(self._about, f"spec.volumeClaimTemplates[{number}]."):
                if not isinstance(volume := dig(template, "metadata", "name"), str):
                    raise ValueError("metadata.name: must be given")
                claim = f"{volume}-{name}"
                if (workload.namespace, claim) not in storage:
                    made += storage.claim(template, workload.namespace, claim, self._about)
            volumes[volume] = {"name": volume, "persistentVolumeClaim": {"claimName": claim}}
        others = [v for v in pod["spec"].get("volumes", ()) if v["name"] not in volumes]
        pod["spec"]["volumes"] = [*volumes.values(), *others]
        return made + self._factory.create(pod, name, self._about)

    def should_run_on(self, node: NodeObject, *, running: bool = False) -> bool:
        """Whether a DaemonSet starts a pod on the node, or leaves one `running` there."""
        self._probe = probe = self._probe or POD.convert(self.admitted())
        required = probe.rules.required_nodes
        barring = ("NoExecute",) if running else ("NoExecute", "NoSchedule")
        return (
            probe.node_name in ("", node.name)
            and (required is None or required.matches(node.name, node.labels))
            and not any(
                t.effect in barring for t in untolerated(node.taints, probe.spec.tolerations)
            )
        )

    def daemon(self, node: NodeObject) -> Made:
        """A DaemonSet's pod. The scheduler places it, but only this node will do."""
        pod = self.admitted()
        pin_to(pod["spec"], node.name)
        name = self._factory.fresh_name(self.workload.namespace, f"{self.workload.name}-")
        return self._factory.create(pod, name, self._about)

    def _controller_labels(self) -> dict[str, str]:
        kind = self.workload.kind
        if kind is DEPLOYMENT:
            return {TEMPLATE_HASH: self.revision}
        if kind is STATEFUL_SET:
            return {REVISION_HASH: self.revision}
        if kind is DAEMON_SET:
            return {REVISION_HASH: self.revision, "pod-template-generation": "1"}
        if kind in (JOB, CRON_JOB) and not self.workload.spec.manual_selector:
            own = {"job-name": self.owner["name"], "controller-uid": self.owner["uid"]}
            return own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()}
        return {}


def pin_to(spec: Doc, node_name: str) -> None:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    affinity[REQUIRED] = {"nodeSelectorTerms": [term]}


def _tolerate_as_daemon(spec: Doc) -> None:
    on_host_network = [("network-unavailable", "NoSchedule")] * spec.get("hostNetwork", False)
    tolerations = spec.setdefault("tolerations", [])
    for name, effect in (*_DAEMON_TOLERATIONS, *on_host_network):
        wanted = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
        same = [t for t in tolerations if wanted.items() <= t.items()]
        for toleration in same:
            toleration.pop("tolerationSeconds", None)
        if not same:
            tolerations.append(wanted)
