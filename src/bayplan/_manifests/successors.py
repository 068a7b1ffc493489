"""The pod that a controller makes in place of one that is gone.

Neither the pod nor its template tells it all: the pod has what webhooks added, and the template
what has changed since. Where it is unclear which holds, the larger request counts.
"""

from bayplan._manifests.input import Input
from bayplan._manifests.manifest import Doc, blame, dig
from bayplan._manifests.pods import Made, copied
from bayplan._manifests.resources import containers
from bayplan._manifests.templates import REVISION_HASH, TEMPLATE_HASH
from bayplan._manifests.workload import Workload
from bayplan._objects import POD, STATEFUL_SET, Pod, nanos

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


def successor(loaded: Input, pod: Pod) -> Made:
    """The new pod, after any claims of its own. Nothing, if no controller would make one."""
    made = loaded.replacement(pod)
    chain, owner = loaded._controllers.ownership.chain(pod), pod.metadata.controller
    # A pod that we made ourselves comes from today's template already.
    if not (made and owner and chain and pod.metadata.resource_version):
        return made
    workload, new = chain[0], made[-1][1]
    if workload.kind.kind != owner.kind or _is_held_back(workload, pod):
        return made
    wanted = loaded._controllers.template(workload).admitted(dict(pod.labels))["spec"]
    document = new.whole() if new.raw else copied({"metadata": new.metadata, "spec": new.spec})
    spec = document["spec"]
    if _is_outdated(workload, pod):
        document["spec"] = {k: v for k, v in spec.items() if k not in _WHOLE_REVISION} | {
            field: wanted[field] for field in _WHOLE_REVISION if field in wanted
        }
    else:
        # Without an edit to the template or a resize of the pod, a difference is a webhook's work.
        editable = owner.kind != STATEFUL_SET.kind and owner.kind != "Job"
        untouched = pod.metadata.generation <= 1 and (TEMPLATE_HASH in pod.labels or not editable)
        _raise_requests(spec, wanted, workload.spec.template["spec"] if untouched else {})
        for field in _RULES:
            if field in wanted and not (untouched or spec.get(field)):
                spec[field] = wanted[field]
    with blame(workload.manifest):
        return [*made[:-1], (POD, POD.convert(document, new.raw is not None))]


def _is_held_back(workload: Workload, pod: Pod) -> bool:
    """Below a StatefulSet's partition, pods come back in the revision that they have."""
    ordinal, spec = pod.name.rpartition("-")[2], workload.spec
    partition = spec.update_strategy.rolling_update.partition
    return (
        bool(partition) and ordinal.isdecimal() and int(ordinal) < spec.ordinals.start + partition
    )


def _is_outdated(workload: Workload, pod: Pod) -> bool:
    if workload.kind is not STATEFUL_SET:
        return False
    if workload.is_applied and workload.spec.update_strategy.type == "OnDelete":
        return True
    latest = dig((workload.running or workload).document, "status", "updateRevision")
    return bool(latest) and pod.labels.get(REVISION_HASH) != latest


def _raise_requests(spec: Doc, wanted: Doc, overruled: Doc) -> None:
    """Up to those of `wanted`, but for the requests that `overruled` states."""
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
