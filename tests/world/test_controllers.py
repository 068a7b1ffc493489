"""What real controllers cannot do, and how a dump of their cluster shows that."""

import pytest

from bayplan._controllers.disruption import DisruptionController
from bayplan._objects import POD, VOLUME_CLAIM, merge_patch
from tests.manifests.builders import claim_spec, node, obj, spec, workload
from tests.questions.builders import budget, running
from tests.worlds import world_of
from tools.controlplane import ApiError, ControlPlane, wait_for

CONTROLLERS = (
    "deployment",
    "replicaset",
    "statefulset",
    "job",
    "disruption",
    "serviceaccount",
    "persistentvolume-binder",
)
KINDS = ("Deployment", "ReplicaSet", "Job", "Pod", "PodDisruptionBudget")
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@pytest.fixture(scope="module")
def cluster(kubernetes_binaries):
    with ControlPlane(keep_admission=["ServiceAccount"]) as plane:
        plane.start_controller_manager(CONTROLLERS)
        yield plane


class Namespace:
    def __init__(self, plane, name):
        self.plane, self.name = plane, name
        plane.apply(obj("Namespace", name))
        wait_for(lambda: plane.get("ServiceAccount", "default", name))

    def own(self, manifest):
        return merge_patch(manifest, {"metadata": {"namespace": self.name}})

    def apply(self, *manifests):
        return self.plane.apply(map(self.own, manifests))

    def items(self, *kinds):
        return [each for kind in kinds for each in self.plane.items(kind, namespace=self.name)]

    def run(self, manifest, count, status=READY):
        """Apply a workload, and do for its pods what a scheduler and a kubelet would."""
        self.apply(manifest)

        def unbound():
            pods = [each for each in self.items("Pod") if "nodeName" not in each["spec"]]
            return pods if len(pods) == count else None

        for pod in (pods := wait_for(unbound)):
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": "n"}}
            self.plane.call("POST", f"{self.plane.path(pod)}/binding", binding)
            self.plane.call("PATCH", f"{self.plane.path(pod)}/status", {"status": status})
        return pods

    def wait_for_condition(self, kind, reason):
        def reasons():
            return [
                c["reason"] for o in self.items(kind) for c in o["status"].get("conditions", ())
            ]

        wait_for(lambda: reason in reasons())

    def may_evict(self, pod):
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod["metadata"]["name"]},
        }
        try:
            return bool(
                self.plane.call("POST", f"{self.plane.path(pod)}/eviction?dryRun=All", eviction)
            )
        except ApiError as error:
            assert error.status == 429
            return False


def after_evicting(pod, *objects, **setup):
    """The World afterwards, or None if a budget refuses."""
    world = world_of(node("n"), *objects, **setup)
    world.controller(DisruptionController).follow()
    if not world.eviction.request(
        world.api.find(POD, *map(pod["metadata"].get, ("name", "namespace")))
    ):
        return None
    world.settle()
    return world


def test_a_finished_job_with_the_same_labels_breaks_a_budget(cluster):
    home = Namespace(cluster, "budget")
    share = home.own(budget("web", "web", maxUnavailable=1))
    victim, _ = home.run(workload(replicas=2), 2)
    home.run(workload("Job"), 1, {"phase": "Succeeded"})
    home.wait_for_condition("Job", "CompletionsReached")
    before = home.items(*KINDS)
    home.apply(share)
    home.wait_for_condition("PodDisruptionBudget", "SyncFailed")
    assert not home.may_evict(victim)
    dump = home.items(*KINDS)
    assert after_evicting(victim, *before, share) is None
    assert after_evicting(victim, *dump, share) is None
    assert after_evicting(victim, *dump, scale={"budget/deploy/web": 3}) is None

    counting = home.own(budget("web", "web", minAvailable=1))
    cluster.delete(share)
    home.apply(counting)
    wait_for(lambda: home.may_evict(victim))
    assert after_evicting(victim, *dump, counting)


def test_a_replica_set_that_cannot_create_pods_replaces_none(cluster):
    home = Namespace(cluster, "failing")
    (account,) = home.apply(obj("ServiceAccount", "web"))
    web = home.own(workload(replicas=1, pods=spec(serviceAccountName="web")))
    (victim,) = home.run(web, 1)
    assert after_evicting(victim, *home.items(*KINDS)).findings() == []
    cluster.delete(account)
    bare = home.own(obj("Pod", "p", spec=web["spec"]["template"]["spec"]))

    def is_refused():
        try:
            cluster.call("POST", f"{cluster.path(bare).rpartition('/')[0]}?dryRun=All", bare)
        except ApiError:
            return True

    wait_for(is_refused)
    home.apply(merge_patch(web, {"spec": {"replicas": 2}}))
    home.wait_for_condition("ReplicaSet", "FailedCreate")
    dump = home.items(*KINDS)
    (finding,) = after_evicting(victim, *dump).findings()
    assert finding.reason == "Admission"
    assert 'serviceaccount "web" not found' in finding.message
    # Another template makes another ReplicaSet, of which the cluster has said nothing.
    assert world_of(node("n"), *dump, home.own(workload(replicas=2))).findings() == []


def delete_but_keep(home, manifest):
    """A finalizer keeps the workload, and with it all that it owns."""
    path = home.plane.path(manifest)
    home.plane.call("PATCH", path, {"metadata": {"finalizers": ["example.com/keep"]}})
    home.plane.call("DELETE", path, {"propagationPolicy": "Background"})


def wait_for_status(home, manifest, is_reached):
    """A controller writes its status after it has created what it is going to."""
    wait_for(lambda: is_reached(home.plane.call("GET", home.plane.path(manifest))))


@pytest.mark.parametrize(
    ("kind", "replaced"), [("ReplicaSet", 0), ("StatefulSet", 0), ("Deployment", 1)]
)
def test_only_a_pods_own_owner_stops_replacing_it_when_deleted(cluster, kind, replaced):
    home = Namespace(cluster, f"deleted-{kind.lower()}")
    web = home.own(workload(kind, replicas=1))
    (victim,) = home.run(web, 1)
    wait_for_status(home, web, lambda now: now["status"].get("readyReplicas"))
    delete_but_keep(home, web)
    wait_for_status(home, web, has_been_observed)
    world = after_evicting(victim, *home.items(*KINDS, "StatefulSet"))
    cluster.call("DELETE", cluster.path(victim), {"gracePeriodSeconds": 0})
    wait_for_status(home, web, lambda now: not now["status"].get("readyReplicas"))
    wait_for(lambda: len(home.items("Pod")) >= replaced)
    assert len(world.api.objects[POD]) == len(home.items("Pod")) == replaced


def has_been_observed(stored):
    return stored["status"].get("observedGeneration") == stored["metadata"]["generation"]


def test_a_deployment_that_is_being_deleted_is_not_scaled(cluster):
    home = Namespace(cluster, "deleted-and-scaled")
    web, larger = (home.own(workload(replicas=count)) for count in (1, 3))
    home.run(web, 1)
    delete_but_keep(home, web)
    dump = home.items(*KINDS)
    cluster.call("PATCH", cluster.path(web), {"spec": {"replicas": 3}})
    wait_for_status(home, web, has_been_observed)
    assert [each["spec"]["replicas"] for each in home.items("ReplicaSet")] == [1]
    assert world_of(node("n"), *dump, web).findings() == []
    world = world_of(node("n"), *dump, larger)
    assert len(world.api.objects[POD]) == 1
    assert [each.reason for each in world.findings()] == ["RolloutStalled"]


@pytest.mark.parametrize(("length", "reasons"), [(52, []), (58, ["Invalid"])])
def test_a_stateful_set_with_a_long_name_gets_no_pods(cluster, length, reasons):
    home, database = Namespace(cluster, f"name-{length}"), workload("StatefulSet", "d" * length)
    home.apply(database)
    wait_for(
        lambda: home.items("Pod") or "FailedCreate" in {e["reason"] for e in home.items("Event")}
    )
    world = world_of(node("n"), database)
    assert len(world.api.objects[POD]) == len(home.items("Pod"))
    assert [each.reason for each in world.findings()] == reasons


@pytest.mark.parametrize(
    ("fields", "is_doubted"), [({"maxUnavailable": 1}, True), ({"minAvailable": 1}, False)]
)
def test_a_new_budget_may_need_a_custom_owner_to_have_a_scale(fields, is_doubted):
    world = world_of(node("n"), running("db-1", "n", kind="Widget"), budget("db", "db", **fields))
    assert any("scale subresource" in each for each in world.all_warnings()) == is_doubted


@pytest.mark.parametrize(
    ("name", "of_claim", "is_set_aside", "binds"),
    [
        ("named", {"volumeName": "named"}, False, True),
        ("class", {"volumeName": "class", "storageClassName": "other"}, False, False),
        ("modes", {"volumeName": "modes", "accessModes": ["ReadWriteMany"]}, False, False),
        ("aside", {"storageClassName": ""}, True, True),
        ("aside-modes", {"storageClassName": "", "accessModes": ["ReadWriteMany"]}, True, False),
    ],
)
def test_a_claim_gets_the_volume_meant_for_it_only_if_that_suits(
    cluster, name, of_claim, is_set_aside, binds
):
    home = Namespace(cluster, f"claim-{name}")
    fields = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/d"},
    }
    fields |= {"claimRef": {"namespace": home.name, "name": "data"}} if is_set_aside else {}
    volume = obj("PersistentVolume", name, spec=fields | {"storageClassName": name})
    claim = home.own(
        obj("PersistentVolumeClaim", "data", spec=claim_spec(storageClassName=name) | of_claim)
    )
    cluster.apply(volume)
    wait_for(lambda: cluster.get("PersistentVolume", name)["status"]["phase"] == "Available")
    cluster.apply(claim)

    def is_bound():
        return home.items("PersistentVolumeClaim")[0]["status"]["phase"] == "Bound"

    wait_for(lambda: is_bound() or home.items("Event"))
    assert (
        is_bound()
        == world_of(volume, claim).api.find(VOLUME_CLAIM, "data", home.name).bound
        == binds
    )
