"""Custom workloads: what each kind comes to, alone and over the pods that run already."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
import yaml

import bayplan
from bayplan._errors import InputError
from bayplan._objects import POD
from bayplan._questions.capacity.copies import count_copies
from bayplan._questions.check import check_release
from tests.manifests.builders import container, dumped, obj, pool, spec, workload
from tests.manifests.custom import (
    VERSIONS,
    custom,
    lws,
    owner,
    pytorch,
    ray,
    replicated_job,
    role,
    rollout,
    rollout_pods,
    running,
    template,
)
from tests.worlds import explained, unstarted, world_of

QUEUED = {"labels": {"kueue.x-k8s.io/queue-name": "q"}}


def new_pods(world):
    return [pod for pod in world.api.objects[POD].values() if not pod.name.startswith("old-")]


def made(*objects, **options):
    """How many new pods each workload has, when all has settled."""
    world = unstarted(*objects, **options)
    world.settle()
    return Counter(world.workloads.name_of(p).removeprefix("default/") for p in new_pods(world))


def findings(*objects, **options):
    answer, _ = check_release(iter([unstarted(*objects, **options)]))
    return [(each.reason, each.object.removeprefix("default/")) for each in answer.findings]


def runtime(kind="ClusterTrainingRuntime", **policy):
    def job(name, step):
        pod = {"spec": {"containers": [{"name": "node", "image": "torch"}]}}
        labels = {"trainer.kubeflow.org/trainjob-ancestor-step": step} if step else {}
        return {
            "name": name,
            "template": {"metadata": {"labels": labels}, "spec": {"template": pod}},
        }

    jobs = (
        [job("node", None), job("launcher", "trainer")]
        if "mpi" in policy
        else [job("node", "trainer")]
    )
    return custom(kind, "torch", mlPolicy=policy, template={"spec": {"replicatedJobs": jobs}})


def train_job(reference=None, **trainer):
    return custom("TrainJob", runtimeRef={"name": "torch", **(reference or {})}, trainer=trainer)


def by_reference():
    return custom("Rollout", replicas=4, workloadRef={"kind": "Deployment", "name": "t"})


def referenced(cpu="1"):
    return workload(name="t", pods=spec(cpu), replicas=0)


COUNTS = [
    ([rollout()], {"rollout/t": 4}),
    ([rollout(replicas=None)], {"rollout/t": 1}),
    ([by_reference(), referenced()], {"rollout/t": 4}),
    ([custom("JobSet", replicatedJobs=[replicated_job()])], {"jobset/t-w": 1}),
    (
        [
            custom(
                "JobSet",
                replicatedJobs=[
                    replicated_job(replicas=3, parallelism=4),
                    replicated_job("d", replicas=2, parallelism=4, completions=1),
                ],
            )
        ],
        {"jobset/t-w": 12, "jobset/t-d": 2},
    ),
    ([lws()], {"lws/t-leader": 2, "lws/t-worker": 4}),
    ([lws(replicas=None, size=4)], {"lws/t-leader": 1, "lws/t-worker": 3}),
    ([lws(size=None)], {"lws/t-leader": 2}),
    ([custom("RayCluster", **ray())], {"raycluster/t-head": 1}),
    (
        [custom("RayCluster", **ray(minReplicas=2, numOfHosts=4))],
        {"raycluster/t-head": 1, "raycluster/t-w": 8},
    ),
    (
        [custom("RayCluster", **ray(replicas=9, maxReplicas=3))],
        {"raycluster/t-head": 1, "raycluster/t-w": 3},
    ),
    ([custom("RayCluster", **ray(replicas=9, suspend=True))], {"raycluster/t-head": 1}),
    (
        [custom("RayJob", rayClusterSpec=ray(replicas=2))],
        {"rayjob/t-head": 1, "rayjob/t-w": 2, "rayjob/t-submitter": 1},
    ),
    ([custom("RayJob", rayClusterSpec=ray(), submissionMode="HTTPMode")], {"rayjob/t-head": 1}),
    ([custom("RayJob", clusterSelector={"ray.io/cluster": "a"})], {"rayjob/t-submitter": 1}),
    (
        [custom("RayService", rayClusterConfig=ray(replicas=2))],
        {"rayservice/t-head": 1, "rayservice/t-w": 2},
    ),
    ([pytorch()], {"pytorchjob/t-master": 1, "pytorchjob/t-worker": 3}),
    ([custom("TFJob", tfReplicaSpecs={"PS": role(replicas=2)})], {"tfjob/t-ps": 2}),
    ([custom("XGBoostJob", xgbReplicaSpecs={"Worker": role()})], {"xgboostjob/t-worker": 1}),
    ([custom("PaddleJob", paddleReplicaSpecs={"Worker": role()})], {"paddlejob/t-worker": 1}),
    ([custom("JAXJob", jaxReplicaSpecs={"Worker": role()})], {"jaxjob/t-worker": 1}),
    *(
        (
            [
                custom(
                    "MPIJob",
                    "t",
                    None,
                    f"kubeflow.org/{version}",
                    mpiReplicaSpecs={"Launcher": role(), "Worker": role(replicas=2)},
                )
            ],
            {"mpijob/t-launcher": 1, "mpijob/t-worker": 2},
        )
        for version in ("v1", "v2beta1")
    ),
    ([train_job(), runtime(numNodes=2)], {"trainjob/t-node": 2}),
    (
        [train_job({"kind": "TrainingRuntime"}, numNodes=5), runtime("TrainingRuntime")],
        {"trainjob/t-node": 5},
    ),
    ([train_job(numNodes=4), runtime(mpi={})], {"trainjob/t-node": 4, "trainjob/t-launcher": 1}),
    (
        [train_job(numNodes=4), runtime(mpi={"runLauncherAsNode": True})],
        {"trainjob/t-node": 3, "trainjob/t-launcher": 1},
    ),
    (
        [custom("Job", schedulerName="default-scheduler", tasks=[role(name="a", replicas=3)])],
        {"vcjob/t-a": 3},
    ),
    (
        [pytorch(runPolicy={"suspend": True}) | {"metadata": {"name": "t", **QUEUED}}],
        {"pytorchjob/t-master": 1, "pytorchjob/t-worker": 3},
    ),
    ([dumped(workload("Job", "t", meta=QUEUED, suspend=True, parallelism=2))], {"job/t": 2}),
]


@pytest.mark.parametrize(("objects", "pods"), COUNTS, ids=[next(iter(c)) for _, c in COUNTS])
def test_each_kind_comes_to_its_pods(objects, pods):
    assert made(pool(count=9), *objects) == pods
    assert findings(pool(count=9), *objects) == []
    assert not world_of(pool(count=9), *objects).all_warnings()


def requests(*objects):
    world = world_of(pool(count=1), *objects)
    return {
        world.workloads.name_of(p).rpartition("-")[2]: p.request("cpu") for p in new_pods(world)
    }


def test_pods_are_as_large_as_their_operator_makes_them():
    assert requests(lws("2")) == {"leader": 2000, "worker": 2000}
    assert requests(lws("2", leaderTemplate=template("3"))) == {"leader": 3000, "worker": 2000}
    autoscaled = ray() | {"enableInTreeAutoscaling": True}
    assert requests(custom("RayJob", rayClusterSpec=autoscaled)) == {"head": 1500, "submitter": 500}
    assert requests(train_job(resourcesPerNode={"limits": {"cpu": 3}}), runtime()) == {"node": 3000}


NOWHERE = {"nodeSelector": {"gpu": "h100"}}
PATCH = {
    "replicatedJobs": [{"name": "node", "template": {"spec": {"template": {"spec": NOWHERE}}}}]
}


@pytest.mark.parametrize(
    "overrides",
    [
        {"podSpecOverrides": [{"targetJobs": [{"name": "node"}], **NOWHERE}]},
        {"podTemplateOverrides": [{"targetJobs": [{"name": "node"}], "spec": NOWHERE}]},
        {"runtimePatches": [{"trainingRuntimeSpec": {"template": {"spec": PATCH}}}]},
    ],
)
def test_a_train_job_may_move_the_pods_of_its_runtime(overrides):
    job = custom("TrainJob", runtimeRef={"name": "torch"}, **overrides)
    assert findings(pool(count=1), runtime(), job) == [("Unschedulable", "trainjob/t-node")]


EXCLUSIVE = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}


@pytest.mark.parametrize(
    ("manifest", "finding"),
    [
        (by_reference(), ("Uncounted", "rollout/t")),
        (train_job(numNodes=2), ("Uncounted", "trainjob/t")),
        (train_job(resourcesPerNode={"limits": {"cpu": 1}}), ("Uncounted", "trainjob/t")),
        (custom("PyTorchJob", replicaSpecs={"Worker": role()}), ("Uncounted", "pytorchjob/t")),
        (
            custom("JobSet", "t", EXCLUSIVE, replicatedJobs=[replicated_job()]),
            ("Uncounted", "jobset/t"),
        ),
        (custom("Farm", "f", {"namespace": "shop"}, replicas=3), ("Uncounted", "shop/farm/f")),
        (rollout() | {"apiVersion": "argoproj.io/v9"}, ("Uncounted", "rollout/t")),
        (custom("Job", tasks=[role(name="a", replicas=1)]), ("OtherScheduler", "vcjob/t-a")),
        (
            custom("RayJob", suspend=True, clusterSelector={"a": "b"}),
            ("Suspended", "rayjob/t-submitter"),
        ),
    ],
)
def test_what_is_not_known_to_fit_is_a_finding(manifest, finding):
    elsewhere = running((1, owner("apps/v1", "ReplicaSet", "other"), {}))
    assert findings(*elsewhere, manifest) == [finding]


@pytest.mark.parametrize(
    ("version", "kind", "fields", "makes_pods"),
    [
        ("sparkoperator.k8s.io/v1beta2", "SparkApplication", {"driver": {"cores": 1}}, True),
        ("argoproj.io/v1alpha1", "Workflow", {"templates": [{"container": {"image": "a"}}]}, True),
        ("example.k8s.io/v1", "Model", {"resources": {"limits": {"nvidia.com/gpu": 8}}}, True),
        ("example.com/v1", "Disk", {"resources": {"requests": {"storage": "1Gi"}}}, False),
        ("kyverno.io/v1", "Policy", {"rules": [{"validate": {"pattern": template()}}]}, False),
    ],
)
def test_which_other_kinds_plainly_make_pods(version, kind, fields, makes_pods):
    found = findings(pool(count=1), custom(kind, "t", None, version, **fields))
    assert found == [("Uncounted", f"{kind.lower()}/t")] * makes_pods


def snapshot_mark(**unread):
    return custom("Snapshot", "cluster", None, "bayplan/v1") | {
        "status": {"listed": ["pods"], "unread": unread}
    }


def as_cluster(*objects):
    return lambda kinds: [(o["apiVersion"], o["kind"], json.dumps(o).encode()) for o in objects]


def test_an_edited_dump_is_judged_if_the_cluster_lacks_its_kind():
    cluster = as_cluster(*rollout_pods(), snapshot_mark())
    assert made(dumped(rollout()), cluster=cluster) == {}
    assert ("RolloutStalled", "rollout/t") in findings(dumped(rollout("5")), cluster=cluster)
    assert ("Uncounted", "farm/t") in findings(dumped(custom("Farm", replicas=3)), cluster=cluster)


def test_a_forbidden_kind_is_named_only_if_it_is_in_use():
    mark = snapshot_mark(**dict.fromkeys(("rollouts.argoproj.io", "rayjobs.ray.io"), "forbidden"))
    warnings = " ".join(world_of(cluster=as_cluster(*rollout_pods(), mark)).all_warnings())
    assert "rollouts.argoproj.io could not be read (forbidden)" in warnings
    assert "rayjobs" not in warnings


def test_a_template_that_the_api_server_would_refuse_is_invalid():
    pod = {"spec": {"containers": [container("Not_A_Name")]}}
    job = custom("TFJob", tfReplicaSpecs={"PS": {"template": pod}})
    assert findings(pool(count=1), job) == [("Invalid", "tfjob/t")]


def test_admission_refuses_the_pods_of_a_custom_workload():
    quota = obj("ResourceQuota", "q", spec={"hard": {"requests.cpu": 3}})
    assert findings(pool(count=9), quota, pytorch()) == [("Quota", "pytorchjob/t-worker")]


def kubeflow_pods(kind="PyTorchJob"):
    owned, name = owner("kubeflow.org/v1", kind, "t"), {"training.kubeflow.org/job-name": "t"}
    roles = ((1, "master"), (3, "worker"))
    return running(
        *((n, owned, name | {"training.kubeflow.org/replica-type": r}) for n, r in roles)
    )


def lws_pods():
    name, index = (
        {"leaderworkerset.sigs.k8s.io/name": "t"},
        "leaderworkerset.sigs.k8s.io/worker-index",
    )
    return running(
        (2, owner("apps/v1", "StatefulSet", "t"), name | {index: "0"}),
        (2, owner("apps/v1", "StatefulSet", "t-0"), name | {index: "1"}),
    )


def job_set_pods():
    labels = {"jobset.sigs.k8s.io/jobset-name": "t", "jobset.sigs.k8s.io/replicatedjob-name": "w"}
    return running(*((2, owner("batch/v1", "Job", f"t-w-{i}"), labels) for i in range(2)))


def ray_pods(cluster):
    owned, name = owner("ray.io/v1", "RayCluster", cluster), {"ray.io/cluster": cluster}
    return running(
        (1, owned, name | {"ray.io/node-type": "head", "ray.io/group": "headgroup"}),
        (3, owned, name | {"ray.io/node-type": "worker", "ray.io/group": "w"}),
    )


def job_set(cpu="1"):
    return custom("JobSet", replicatedJobs=[replicated_job(cpu=cpu, replicas=2, parallelism=2)])


RUNNING = {
    "rollout/t": (rollout, rollout_pods(), 5, {"rollout/t": 1}),
    "pytorchjob/t": (pytorch, kubeflow_pods(), 5, {"pytorchjob/t-worker": 2}),
    "jobset/t": (job_set, job_set_pods(), 3, {"jobset/t-w": 2}),
    "leaderworkerset/t": (
        lambda cpu="1": lws(cpu, size=2),
        lws_pods(),
        3,
        {"lws/t-leader": 1, "lws/t-worker": 1},
    ),
    "rayclusters.ray.io/t": (
        lambda cpu="1": custom("RayCluster", **ray(cpu, replicas=3)),
        ray_pods("t"),
        4,
        {"raycluster/t-w": 1},
    ),
}


@pytest.mark.parametrize("name", RUNNING)
def test_pods_that_run_already_are_not_counted_twice(name):
    build, pods, replicas, more = RUNNING[name]
    for given in ([build()], [dumped(build())], [dumped(build()), build()]):
        assert made(*pods, *given) == {}
        assert made(*pods, *given, scale={name: replicas}) == more


@pytest.mark.parametrize("name", RUNNING)
def test_a_changed_template_has_to_fit(name):
    build, pods, *_ = RUNNING[name]
    for stored in ([], [dumped(build())]):
        assert check_release(iter([unstarted(*pods, *stored, build("1100m"))]))[0].ok
        assert not check_release(iter([unstarted(*pods, *stored, build("5"))]))[0].ok


@pytest.mark.parametrize("name", RUNNING)
def test_explain_and_capacity_take_a_custom_workload(name):
    build, pods, *_ = RUNNING[name]
    assert count_copies(unstarted(*pods, dumped(build())), name).copies == 4
    assert explained(unstarted(*pods, dumped(build())), name)[0].running_on
    assert not explained(unstarted(pool(count=1), build("5")), name)[-1].fits


def test_the_pods_of_another_kind_with_the_same_name_are_left_alone():
    assert made(*kubeflow_pods("TFJob"), pytorch()).total() == 4


def test_a_dump_without_its_pods_counts_unless_it_has_finished():
    ended = [{"type": "Succeeded", "status": "True"}]
    assert made(*rollout_pods(), dumped(pytorch())).total() == 4
    assert made(*rollout_pods(), dumped(pytorch(), conditions=ended)) == {}


def test_a_ray_job_speaks_for_its_cluster():
    job = custom("RayJob", rayClusterSpec=ray(replicas=3), submissionMode="HTTPMode")
    cluster = custom("RayCluster", "t-x", owner("ray.io/v1", "RayJob", "t"), **ray(replicas=3))
    stored = dumped(job, rayClusterName="t-x"), dumped(cluster)
    assert made(*ray_pods("t-x"), *stored, job) == {}
    assert made(pool(count=2), *stored) == {"rayjob/t-head": 1, "rayjob/t-w": 3}


@pytest.mark.parametrize(
    ("strategy", "pods", "stalls"),
    [
        ({"canary": {"maxSurge": 1, "maxUnavailable": 0}}, 7, False),
        ({"canary": {"maxSurge": 1, "maxUnavailable": 0}}, 8, True),
        ({"canary": {}}, 8, False),
        ({"blueGreen": {}}, 4, False),
        ({"blueGreen": {}}, 5, True),
        ({"canary": {"trafficRouting": {"nginx": {}}}}, 5, True),
    ],
)
def test_a_rollout_needs_room_for_its_surge(strategy, pods, stalls):
    cluster = *rollout_pods(pods), dumped(rollout(replicas=pods, **strategy))
    release = rollout("999m", replicas=pods, **strategy)
    assert findings(*cluster, release) == [("RolloutStalled", "rollout/t")] * stalls
    assert stalls or made(*cluster, release) == {"rollout/t": pods}


def test_a_ray_service_is_doubled_as_a_whole():
    def service(cpu):
        return custom("RayService", rayClusterConfig=ray(cpu, replicas=3))

    cluster = *ray_pods("t-x"), dumped(service("1"), activeServiceStatus={"rayClusterName": "t-x"})
    assert made(*cluster, service("999m")) == {"rayservice/t-head": 1, "rayservice/t-w": 3}
    assert ("RolloutStalled", "rayservice/t-w") in findings(*cluster, service("1100m"))


def test_a_rollout_follows_the_deployment_that_it_refers_to():
    cluster = *rollout_pods(), dumped(by_reference()), dumped(referenced())
    assert made(*cluster, referenced()) == {}
    assert findings(*cluster, referenced("5")) == [("RolloutStalled", "rollout/t")]
    assert findings(*cluster[:-1], referenced("5")) == [("RolloutStalled", "rollout/t")]


def test_an_apply_keeps_the_count_that_it_leaves_out():
    assert made(*rollout_pods(), dumped(rollout()), rollout("999m", None)) == {"rollout/t": 4}
    assert made(*rollout_pods(), rollout("999m", None)) == {"rollout/t": 4}


def test_an_autoscaler_counts_in_groups():
    target = {"kind": "LeaderWorkerSet", "name": "t"}
    bounds = {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 9}
    given = pool(count=9), lws(replicas=None), obj("HorizontalPodAutoscaler", "t", spec=bounds)
    assert made(*given) == {"lws/t-leader": 3, "lws/t-worker": 6}


def test_the_library_adds_forks_and_removes_a_custom_workload():
    simulation = bayplan.Simulation(pool(count=2), runtime())
    simulation.add(train_job(numNodes=2), pytorch())
    fork = simulation.fork()
    simulation.remove("PyTorchJob", "t")
    assert (len(simulation.run().pods), len(fork.run().pods)) == (2, 6)


def farm_kind(**pod_set):
    pod_sets = [{"template": ".spec.template"} | pod_set]
    return custom(
        "WorkloadKind", "farm", apiVersion=VERSIONS["Farm"], kind="Farm", podSets=pod_sets
    )


def test_a_declared_kind_finds_its_pods_by_their_owner():
    given = custom("Farm", size=5, template=template()), farm_kind(replicas=".spec.size")
    assert made(*running((4, owner(VERSIONS["Farm"], "Farm", "t"), {})), *given) == {"farm/t": 1}


TWO_GROUPS = ray() | {"workerGroupSpecs": [role(groupName=name, replicas=1) for name in "ab"]}


@pytest.mark.parametrize(
    ("objects", "scale", "error"),
    [
        (
            [farm_kind(replica=2)],
            {},
            "WorkloadKind farm: spec.podSets[0]: Object contains unknown field `replica`",
        ),
        ([farm_kind(replicas="spec.size")], {}, "'spec.size' is not a path: those start with ."),
        ([farm_kind(each="spec.groups")], {}, "spec.podSets[0].each: "),
        (
            [farm_kind(replicas=".spec.size"), custom("Farm", **role())],
            {},
            "spec.size: must be given",
        ),
        (
            [pytorch(workers="3")],
            {},
            "spec.pytorchReplicaSpecs.Worker.replicas: '3' is not a count",
        ),
        ([pytorch("lots")], {}, "spec.pytorchReplicaSpecs.Worker.template.spec.containers[0]"),
        ([custom("Rollout")], {}, "Rollout default/t: spec.template: must be given"),
        ([custom("JobSet", replicatedJobs=3)], {}, "spec.replicatedJobs: must be a list or a map"),
        ([custom("JobSet", replicatedJobs=[replicated_job()] * 2)], {}, "two sets of its pods"),
        ([lws(replicas=10**4, size=10**4)], {}, "more than the limit of 1,000,000 pods"),
        ([lws()], {"lws/t": 10**6}, "more than the limit of 1,000,000 pods"),
        (
            [custom("RayCluster", **TWO_GROUPS)],
            {"raycluster/t": 2},
            "could mean default/raycluster/t-head or",
        ),
        ([custom("RayCluster", **ray())], {"raycluster/t-head": 2}, "a fixed number of pods"),
    ],
)
def test_bad_input_names_its_cause(objects, scale, error):
    with pytest.raises(InputError, match=re.escape(error)):
        unstarted(pool(count=1), *objects, scale=scale)


def test_a_misspelt_field_of_a_template_is_named():
    job = custom("TFJob", tfReplicaSpecs={"PS": {"template": template(nodeselector={})}})
    (warning,) = world_of(pool(count=1), job).all_warnings()
    assert "spec.tfReplicaSpecs.PS.template.spec.nodeselector is ignored" in warning


def test_the_manual_declares_a_kind_that_works():
    page = (Path(__file__).parents[2] / "docs/workloads.md").read_text()
    objects = yaml.safe_load_all(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    assert made(pool(count=9), *objects) == {"farm/films-manager": 1, "farm/films-fast": 6}
