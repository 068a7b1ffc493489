"""The pod that a controller makes in place of one that is gone.

It starts as a copy of the old pod, which has what webhooks added, and then takes from the template
what has changed since. Where it is unclear which of the two is right, the larger request counts.
"""

from bayplan._manifests.admission.resources import containers
from bayplan._manifests.catalog import JOB
from bayplan._manifests.controllers.pod_facts import ordinal_of
from bayplan._manifests.controllers.reconcile import Controllers
from bayplan._manifests.controllers.templates import (
    COMPLETION_INDEX,
    REVISION_HASH,
    TEMPLATE_HASH,
    Template,
)
from bayplan._manifests.controllers.workload import Workload
from bayplan._manifests.manifest import Made
from bayplan._objects import STATEFUL_SET, Doc, Pod, dig, nanos

MIRROR = "kubernetes.io/config.mirror"
_RULES = ("nodeSelector", "affinity", "topologySpreadConstraints", "tolerations")
_WHOLE_REVISION = (
    *_RULES,
    "containers",
    "initContainers",
    "resources",
    "overhead",
    "priority",
    "priorityClassName",
    "preemptionPolicy",
    "schedulerName",
)


def replacement(controllers: Controllers, pod: Pod) -> Made:
    """The new pod, after any claims of its own. Nothing, if no controller would make one."""
    owner, factory = pod.metadata.controller, controllers.factory
    if owner is None or owner.kind == "Node" or MIRROR in pod.metadata.annotations:
        return []
    document, chain = factory.from_pod(pod), controllers.ownership.chain(pod)
    if chain and (pinned := dig(chain[-1].spec.template, "spec", "nodeName")):
        document["spec"]["nodeName"] = pinned
    # Only a pod that a cluster stored can be behind its template: ours come from today's.
    if chain and chain[0].kind.kind == owner.kind and pod.metadata.resource_version:
        _update_to_template(document, pod, controllers.template(chain[0]))
    name = pod.name
    if owner.kind != STATEFUL_SET.kind:
        index = pod.metadata.annotations.get(COMPLETION_INDEX)
        prefix = f"{owner.name}-{index}-" if index else f"{owner.name}-"
        name = factory.fresh_name(pod.namespace, prefix)
    return factory.create(document, name, pod.key)


def _update_to_template(document: Doc, pod: Pod, template: Template) -> None:
    workload = template.workload
    if _is_below_partition(workload, pod):
        return
    wanted = template.admitted(dict(pod.labels))["spec"]
    spec = document["spec"]
    if _is_outdated(workload, pod):
        document["spec"] = {k: v for k, v in spec.items() if k not in _WHOLE_REVISION} | {
            field: wanted[field] for field in _WHOLE_REVISION if field in wanted
        }
    else:
        # Without an edit to the template or a resize of the pod, a difference is a webhook's work.
        editable = workload.kind not in (STATEFUL_SET, JOB)
        untouched = pod.metadata.generation <= 1 and (TEMPLATE_HASH in pod.labels or not editable)
        _raise_requests(spec, wanted, workload.spec.template["spec"] if untouched else {})
        for field in _RULES:
            if field in wanted and not (untouched or spec.get(field)):
                spec[field] = wanted[field]


def _is_below_partition(workload: Workload, pod: Pod) -> bool:
    """Below a StatefulSet's partition, pods come back in the revision that they have."""
    spec = workload.spec
    partition = spec.update_strategy.rolling_update.partition
    return bool(partition) and 0 <= ordinal_of(pod) < spec.ordinals.start + partition


def _is_outdated(workload: Workload, pod: Pod) -> bool:
    if workload.kind is not STATEFUL_SET:
        return False
    if workload.is_applied and workload.spec.update_strategy.type == "OnDelete":
        return True
    latest = dig((workload.running or workload).document, "status", "updateRevision")
    return bool(latest) and pod.labels.get(REVISION_HASH) != latest


def _raise_requests(spec: Doc, wanted: Doc, overruled: Doc) -> None:
    """Raise requests to those of `wanted`, except the ones that `overruled` states."""
    asked, stated = _requests(wanted), _requests(overruled)
    for container in containers(spec):
        name = container.get("name")
        for resource, size in asked.get(name, {}).items():
            requests = container.setdefault("resources", {}).setdefault("requests", {})
            if resource not in stated.get(name, ()) and nanos(size) > nanos(
                requests.get(resource, 0)
            ):
                requests[resource] = size


def _requests(spec: Doc) -> dict[str | None, Doc]:
    return {each.get("name"): dig(each, "resources", "requests") or {} for each in containers(spec)}
