"""Custom workloads, and the pods that their operators would have made."""

from tests.manifests.builders import dumped, node, pod, spec

VERSIONS = {
    "Rollout": "argoproj.io/v1alpha1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "Job": "batch.volcano.sh/v1alpha1",
    "WorkloadKind": "bayplan/v1",
    "Farm": "example.com/v1",
    **dict.fromkeys(("RayCluster", "RayJob", "RayService"), "ray.io/v1"),
    **dict.fromkeys(
        ("TrainJob", "TrainingRuntime", "ClusterTrainingRuntime"), "trainer.kubeflow.org/v1alpha1"
    ),
}


def custom(of_kind, name="t", meta=None, version=None, /, **fields):
    version = version or VERSIONS.get(of_kind, "kubeflow.org/v1")
    metadata = {"name": name, **(meta or {})}
    return {"apiVersion": version, "kind": of_kind, "metadata": metadata, "spec": fields}


def template(cpu="1", **fields):
    return {"metadata": {"labels": {"app": "t"}}, "spec": spec(cpu, **fields)}


def role(cpu="1", **fields):
    return {"template": template(cpu), **fields}


def replicated_job(name="w", cpu="1", replicas=None, **job):
    return {"name": name, "replicas": replicas, "template": {"spec": role(cpu, **job)}}


def rollout(cpu="1", replicas=4, **strategy):
    selector = {"matchLabels": {"app": "t"}}
    strategy = strategy or {"canary": {}}
    return custom("Rollout", selector=selector, strategy=strategy, **role(cpu, replicas=replicas))


def lws(cpu="1", replicas=2, size=3, **more):
    group = {"size": size, "workerTemplate": template(cpu), **more}
    return custom("LeaderWorkerSet", replicas=replicas, leaderWorkerTemplate=group)


def ray(cpu="1", **group):
    return {"headGroupSpec": role(), "workerGroupSpecs": [role(cpu, groupName="w", **group)]}


def pytorch(cpu="1", workers=3, **fields):
    roles = {"Master": role(), "Worker": role(cpu, replicas=workers)}
    return custom("PyTorchJob", pytorchReplicaSpecs=roles, **fields)


def owner(version, kind, name):
    reference = {"apiVersion": version, "kind": kind, "name": name, "uid": f"{kind}-{name}"}
    return {"ownerReferences": [reference | {"controller": True}]}


def running(*groups, nodes=2):
    """Each group is a count, an owner and labels. The pods ask for 1 cpu of a node's 4."""
    objects = [dumped(node(f"n{i}")) for i in range(nodes)]
    for count, owned, labels in groups:
        for _ in range(count):
            number = len(objects) - nodes
            meta = owned | {"labels": {"app": "t", **labels}}
            each = pod(f"old-{number}", meta, cpu="1", nodeName=f"n{number % nodes}")
            objects.append(dumped(each, phase="Running"))
    return objects


def rollout_pods(count=4, nodes=2):
    labels = {"rollouts-pod-template-hash": "abc"}
    return running((count, owner("apps/v1", "ReplicaSet", "t-abc"), labels), nodes=nodes)
