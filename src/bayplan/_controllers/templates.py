"""The pods that controllers submit: made from a template, or in the likeness of an earlier pod."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from bayplan._manifests.catalog import CRON_JOB, DAEMON_SET, DEPLOYMENT, JOB
from bayplan._manifests.pod_spec import containers
from bayplan._manifests.security_fields import SECURITY_UNKNOWN, SecuredSpec, restore_security
from bayplan._manifests.workload import NEXT_RUN, TEMPLATE_HASH, PodSet, Workload
from bayplan._objects import REPLICA_SET, STATEFUL_SET, Doc, Kind, Pod, copied, dig, nanos
from bayplan._objects.podspec import Container
from bayplan._world.admission import OUTAGE_TAINTS, Admission, digest

REVISION_HASH = "controller-revision-hash"
_REVISION_LABELS: dict[Kind[Any], str] = {
    DEPLOYMENT: TEMPLATE_HASH,
    STATEFUL_SET: REVISION_HASH,
    DAEMON_SET: REVISION_HASH,
}
_TOKEN_VOLUME = "kube-api-access-"
_LIMIT_RANGER = "kubernetes.io/limit-ranger"
_DEFAULTED = re.compile(r"([^:;]+) (request|limit) for (?:init )?container ([^;]+)")
_PLACEMENT_RULES = ("nodeSelector", "affinity", "topologySpreadConstraints", "tolerations")


def owner_reference(kind: Kind[Any], name: str, uid: str) -> Doc:
    reference = {"apiVersion": kind.api_version, "kind": kind.kind, "name": name, "uid": uid}
    return reference | {"controller": True}


class Template:
    """One revision of a workload's pod template. It changes only while it is being made."""

    shared_between_forks = True

    def __init__(self, workload: Workload) -> None:
        workload.check()
        self.workload, kind = workload, workload.kind
        self.spec: Doc = copied(workload.spec.template["spec"])
        if workload.manifest.is_trimmed:
            self.spec = SECURITY_UNKNOWN | self.spec
        # A snapshot trims templates, and must lead to the same names as its cluster.
        version = workload.spec.template if workload.is_applied else workload.uid
        self.revision = digest(msgspec.json.encode(version, order="sorted"), 10)
        if kind is STATEFUL_SET:
            self.revision = f"{workload.name}-{self.revision}"
        self._revision_label = _REVISION_LABELS.get(kind, "")
        if isinstance(workload, PodSet):
            self._revision_label = workload.kind.spec.revision_label
        self.owner = owner_reference(kind, workload.name, workload.uid)
        if kind is DEPLOYMENT:
            name = f"{workload.name}-{self.revision}"
            self.owner = owner_reference(REPLICA_SET, name, f"{workload.uid}/{self.revision}")
        elif kind is CRON_JOB:
            self.owner = owner_reference(JOB, workload.name + NEXT_RUN, f"{workload.uid}/next")

    def take_revision_of(self, pod: Pod) -> None:
        """Take the revision of a running pod, so that new pods spread and select as one with it."""
        revision = pod.labels.get(self._revision_label, self.revision)
        if isinstance(self.workload, PodSet):
            self.revision = revision
        elif pod.metadata.controller and self.workload.kind is not CRON_JOB:
            self.revision = revision
            self.owner = msgspec.to_builtins(pod.metadata.controller)

    def copy_injected_containers(self, pod: Pod, made_from: Template, admission: Admission) -> None:
        """Add the containers that webhooks gave a running pod, such as a service mesh's proxy."""
        named = {each.get("name") for each in containers(made_from.spec) + containers(self.spec)}
        spec = copied(pod.spec)
        restore_security(spec, security := admission.security_of(pod))
        for field in ("initContainers", "containers"):
            if injected := [each for each in spec.get(field, ()) if each.get("name") not in named]:
                self.spec[field] = injected + self.spec.get(field, [])
                self.spec |= {} if security else SECURITY_UNKNOWN

    def copy_injected_security(self, secured: SecuredSpec, made_from: Doc) -> None:
        """Add the security settings that webhooks gave a pod, which its ReplicaSet lacks."""
        running, written = (
            {part.get("name"): part.get("securityContext") or {} for part in (s, *containers(s))}
            for s in (copied(secured), made_from)
        )
        for part in (self.spec, *containers(self.spec)):
            name, own = part.get("name"), part.get("securityContext", {})
            added = running.get(name, {}).keys() - written.get(name, {}).keys()
            if added and name in written and isinstance(own, dict):
                part["securityContext"] = {key: running[name][key] for key in added} | own

    def pod(self, own_labels: dict[str, str] | None = None) -> Doc:
        """A pod without a name, as the controller submits it."""
        workload = self.workload
        metadata = {
            "namespace": workload.namespace,
            "labels": workload.template_labels | self._controller_labels() | (own_labels or {}),
            "annotations": dict(dig(workload.spec.template, "metadata", "annotations") or {}),
            "ownerReferences": [self.owner],
        }
        return {"metadata": metadata, "spec": copied(self.spec)}

    def _controller_labels(self) -> dict[str, str]:
        kind = self.workload.kind
        if kind in (JOB, CRON_JOB) and not self.workload.spec.manual_selector:
            own = {"job-name": self.owner["name"], "controller-uid": self.owner["uid"]}
            return own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()}
        labels = {self._revision_label: self.revision} if self._revision_label else {}
        return labels | ({"pod-template-generation": "1"} if kind is DAEMON_SET else {})


def pod_like(pod: Pod, admission: Admission) -> Doc:
    """The pod as it would be submitted again. It keeps what webhooks have added to it."""
    document = pod.whole() if pod.raw else copied({"metadata": pod.metadata, "spec": pod.spec})
    kept = ("labels", "annotations", "ownerReferences")
    metadata = {key: value for key, value in document["metadata"].items() if key in kept}
    spec, annotations = document["spec"], metadata.get("annotations", {})
    spec.pop("nodeName", None)
    restore_security(spec, admission.security_of(pod))
    if "volumes" in spec and not pod.raw:  # Each pod's token has a name of its own.
        spec["volumes"] = [
            v for v in spec["volumes"] if not v.get("name", "").startswith(_TOKEN_VOLUME)
        ]
    # What a LimitRange gave it, today's will give anew, unless a vertical autoscaler had a say.
    if _LIMIT_RANGER in annotations and "vpaUpdates" not in annotations:
        by_name = {each.get("name"): each for each in containers(spec)}
        for resources, field, name in _DEFAULTED.findall(annotations.pop(_LIMIT_RANGER)):
            for resource in resources.split(","):
                (dig(by_name, name, "resources", f"{field}s") or {}).pop(resource.strip(), None)
    return {"metadata": metadata | {"namespace": pod.namespace}, "spec": spec}


def follow_template(document: Doc, pod: Pod, template: Template, admission: Admission) -> None:
    """Give a dumped pod's likeness what its template, or admission, has changed since.

    Where it is unclear whether the pod or the template is right, the larger size counts.
    """
    workload, spec = template.workload, document["spec"]
    wanted = copied(admission.admit(template.pod(dict(pod.labels))).pod.spec)
    # Without an edit to the template or a resize of the pod, a difference is a webhook's work.
    editable = workload.kind not in (STATEFUL_SET, JOB)
    untouched = pod.metadata.generation <= 1 and (TEMPLATE_HASH in pod.labels or not editable)
    for field in ("requests", "limits"):
        asked, stated = _sizes(wanted, field), _sizes(template.spec if untouched else {}, field)
        for container in containers(spec):
            name = container.get("name")
            for resource, size in asked.get(name, {}).items():
                own = container.setdefault("resources", {}).setdefault(field, {})
                is_stated = resource in stated.get(name, ()) and resource in own
                if not is_stated and nanos(size) > nanos(own.get(resource, -1)):
                    own[resource] = size
    for field in _PLACEMENT_RULES:
        if field in wanted and not (untouched or spec.get(field)):
            spec[field] = wanted[field]
    had = spec.get("priorityClassName")
    classes = admission.priority_classes
    was_default = classes.may_have_been_default(had) if had else not spec.get("priority")
    if was_default and "priorityClassName" not in template.spec:
        for field in ("priorityClassName", "priority", "preemptionPolicy"):
            spec.pop(field, None)


def _sizes(spec: Doc, field: str) -> dict[str | None, Doc]:
    return {each.get("name"): dig(each, "resources", field) or {} for each in containers(spec)}


def could_have_made(wanted: Pod, pod: Pod) -> bool:
    """Whether a running pod has all that a manifest asks for. Webhooks may have added more."""
    present, spec = _containers(pod), pod.spec
    tolerated = {*OUTAGE_TAINTS, *(toleration.key for toleration in spec.tolerations)}
    rules, wanted_rules = pod.rules, wanted.rules
    return (
        wanted.labels.items() <= pod.labels.items()
        and all(
            name in present and image == present[name][0] and sizes <= present[name][1]
            for name, (image, sizes) in _containers(wanted).items()
        )
        and {*wanted.demand.host_ports} <= {*pod.demand.host_ports}
        and {t.key for t in wanted.spec.tolerations} <= tolerated
        and wanted.spec.node_name in ("", pod.node_name)
        and wanted.spec.priority_class_name in ("", spec.priority_class_name)
        and wanted.spec.scheduler_name == spec.scheduler_name
        and msgspec.structs.astuple(wanted_rules) == msgspec.structs.astuple(rules)
    )


def needs_new_pod(wanted: Pod, pod: Pod) -> bool:
    """Whether a manifest asks for something that no update can give a stored pod."""
    present = _containers(pod)
    return not all(
        name in present and sizes <= present[name][1]
        for name, (_, sizes) in _containers(wanted).items()
    ) or not (
        pod.spec.scheduling_gates  # It may still be given narrower rules.
        or (
            wanted.spec.node_selector.items() <= pod.spec.node_selector.items()
            and wanted.spec.affinity in (None, pod.spec.affinity)
        )
    )


def _containers(pod: Pod) -> dict[str, tuple[str, set[tuple[str, int]]]]:
    def sizes(container: Container) -> set[tuple[str, int]]:
        return {(name, nanos(size)) for name, size in container.resources.requests.items()}

    return {c.name: (c.image, sizes(c)) for c in (*pod.spec.init_containers, *pod.spec.containers)}
