"""Fills in the templates that a Rollout or a TrainJob takes from another object."""

from collections.abc import Callable
from typing import Any

from bayplan._manifests.catalog import DEPLOYMENT
from bayplan._manifests.workload_kind import RUNTIMES, Location
from bayplan._objects import REPLICA_SET, Doc, Kind, dig, merge_patch

Find = Callable[[Kind[Any], str], Doc | None]
"""Gives an object by its kind and name."""

_STEP = r".template.metadata.labels.trainer\.kubeflow\.org/trainjob-ancestor-step"
OVERRIDDEN = ("nodeSelector", "affinity", "tolerations", "volumes", "schedulingGates")
"""The fields of a pod's spec that a TrainJob may override, and that bear on placement."""
REFERENCE_FIELDS = (
    *("apiVersion", "kind", "workloadRef", "runtimeRef", "trainer", "numNodes", "mlPolicy", "mpi"),
    *("runLauncherAsNode", "podSpecOverrides", "podTemplateOverrides", "targetJobs"),
    *("runtimePatches", "trainingRuntimeSpec"),
)
"""What is read here and named by no WorkloadKind, for a snapshot to keep."""


def resolve(kind: Kind[Any], document: Doc, find: Find) -> str:
    """Complete the document in place. Gives what stays unknown, if anything does."""
    resolver = _RESOLVERS.get((kind.group, kind.kind))
    spec = document.get("spec")
    return resolver(document, find) if resolver and isinstance(spec, dict) else ""


def _rollout(rollout: Doc, find: Find) -> str:
    if not (reference := rollout["spec"].get("workloadRef")):
        return ""
    kind, name = dig(reference, "kind"), str(dig(reference, "name"))
    workload = next((find(k, name) for k in (DEPLOYMENT, REPLICA_SET) if k.kind == kind), None)
    if workload is None:
        return f"its template is in {kind} {name}, which is not in the input"
    rollout["spec"]["template"] = dig(workload, "spec", "template")
    return ""


def _train_job(job: Doc, find: Find) -> str:
    spec = job["spec"]
    kind = str(dig(spec, "runtimeRef", "kind") or "ClusterTrainingRuntime")
    name = str(dig(spec, "runtimeRef", "name"))
    runtime = find(RUNTIMES[kind], name) if kind in RUNTIMES else None
    resources, unknown = dig(spec, "trainer", "resourcesPerNode"), ""
    if runtime is None:
        unknown = f"{kind} {name} is not in the input"
        if not resources:
            return unknown
        unknown += " (only numNodes and resourcesPerNode are known)"
        pod = {"spec": {"containers": [{"name": "node"}]}}
        runtime = {"spec": {"template": {"spec": {"replicatedJobs": [_job("node", pod)]}}}}
    job_set = dig(runtime, "spec", "template")
    for field in ("replicatedJobs", "volumeClaimPolicies"):
        spec[field] = dig(job_set, "spec", field)
    job["metadata"] = merge_patch(
        {"annotations": dig(job_set, "metadata", "annotations") or {}}, job["metadata"]
    )
    policy = dig(runtime, "spec", "mlPolicy")
    nodes = dig(spec, "trainer", "numNodes") or dig(policy, "numNodes") or 1
    has_launcher = dig(policy, "mpi") is not None
    launcher_trains = dig(policy, "mpi", "runLauncherAsNode") is True
    for each in Location(job).items(".spec.replicatedJobs"):
        if not isinstance(pod_spec := each.get(".template.spec.template.spec"), dict):
            continue  # Reading it as a JobSet names the fault.
        is_node, is_trainer = each.get(".name") == "node", each.get(_STEP) == "trainer"
        if is_node or (is_trainer and not has_launcher):
            is_shared = launcher_trains and isinstance(nodes, int)
            each.value["replicas"] = max(nodes - 1, 1) if is_shared else nodes
            each.value["template"]["spec"] |= {"parallelism": 1, "completions": 1}
        for container in each.items(".template.spec.template.spec.containers"):
            if container.get(".name") == "node" and (is_node or is_trainer) and resources:
                container.value.update(merge_patch(container.value, {"resources": resources}))
        for patch in _patches(Location(job), each.get(".name")):
            own = {field: value for field in OVERRIDDEN if (value := dig(patch, field))}
            for field, value in own.items():
                if isinstance(value, list) and isinstance(pod_spec.get(field), list):
                    own[field] = pod_spec[field] + value if field == "volumes" else value
            pod_spec |= merge_patch(pod_spec, own)
    return unknown


def _job(name: str, pod: Doc) -> Doc:
    return {"name": name, "template": {"spec": {"template": pod}}}


def _patches(job: Location, name: object) -> list[Any]:
    """What the TrainJob changes in the pods of one job. Trainer has had three fields for that."""
    patches = [
        override.get(".spec") or override.value
        for field in (".spec.podSpecOverrides", ".spec.podTemplateOverrides")
        for override in job.items(field)
        if any(target.get(".name") == name for target in override.items(".targetJobs"))
    ]
    return patches + [
        each.get(".template.spec.template.spec")
        for patch in job.items(".spec.runtimePatches")
        for each in patch.items(".trainingRuntimeSpec.template.spec.replicatedJobs")
        if each.get(".name") == name
    ]


_RESOLVERS = {
    ("argoproj.io", "Rollout"): _rollout,
    ("trainer.kubeflow.org", "TrainJob"): _train_job,
}
