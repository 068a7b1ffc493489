"""What users, autoscalers and `kubectl describe` see when nothing goes wrong."""

import itertools
import socket
from concurrent.futures import ThreadPoolExecutor

from tests.live.builders import node, pod, pods, priority_class
from tests.live.proxy import rewrite
from tests.live.running import condition, events, node_of, placements, refused, wait_until_bound
from tools.waiting import wait_for

BROKEN = """
from bayplan._framework import Plugin

class Broken(Plugin):
    def filter_node(self, cycle, node):
        return cycle.pod.labels["team"] and None
"""


def test_a_pod_is_bound_with_an_event_and_others_pods_are_left_alone(plane, launch):
    plane.apply([node("a"), pod("theirs", schedulerName="other"), pod("web")])
    scheduler = launch()
    assert node_of(plane, "web") == "a"
    (event,) = wait_for(lambda: events(plane, "Scheduled"))
    assert (event["type"], event["action"]) == ("Normal", "Binding")
    assert event["note"] == "Successfully assigned default/web to a"
    assert event["regarding"]["uid"] == plane.get("Pod", "web")["metadata"]["uid"]
    assert event["reportingInstance"] == f"default-scheduler-{socket.gethostname()}"
    assert "bound default/web to a" in scheduler.log
    assert scheduler.stop() == 0
    assert (placements(plane)["theirs"], condition(plane, "theirs")) == (None, {})


def test_a_pod_that_does_not_fit_is_marked_once_however_often_it_is_tried(plane, proxy, launch):
    plane.apply([node("a"), pod("big", cpu=8)])
    scheduler = launch("--pod-max-in-unschedulable-pods-duration=100ms")
    wait_for(lambda: scheduler.metric("scheduler_schedule_attempts_total") >= 5)
    marked = refused(plane, "big")
    assert marked["message"] == (
        "0/1 nodes are available: 1 Insufficient cpu. no new claims to deallocate, "
        "preemption: 0/1 nodes are available: 1 Preemption is not helpful for scheduling."
    )
    assert (marked["status"], marked["observedGeneration"]) == ("False", 1)
    assert marked["lastTransitionTime"]
    assert len(proxy.seen("PATCH .*/pods/big/status")) == 1
    (event,) = wait_for(lambda: [e for e in events(plane, "FailedScheduling") if "series" in e])
    assert (event["type"], event["note"]) == ("Warning", marked["message"])
    assert len(proxy.seen("/events")) <= 2


def test_a_fault_is_not_called_unschedulable(plane, launch, tmp_path):
    (tmp_path / "broken.py").write_text(BROKEN)
    plane.apply([node("a"), pod("nameless"), pod("fine", labels={"team": "x"})])
    launch(f"--plugin={tmp_path / 'broken.py'}")
    assert "KeyError: 'team'" in refused(plane, "nameless", "SchedulerError")["message"]
    assert node_of(plane, "fine") == "a"


def test_each_change_that_helps_leads_to_a_bind(plane, launch):
    """The flush is five minutes away, so only a wake-up can pass this."""

    def waits_for(change, name, **spec):
        spec.setdefault("nodeSelector", {"kubernetes.io/hostname": name})
        plane.apply(pod(name, **spec))
        refused(plane, name)
        change()
        assert node_of(plane, name) == name

    taint = [{"key": "dedicated", "effect": "NoSchedule"}]
    plane.apply([
        node("tainted", taints=taint), node("cordoned", unschedulable=True), node("labelled"),
        node("grown", cpu=1), node("blocked"), node("finished"), node("affine"), node("gated"),
        pod("blocker", cpu=4, nodeName="blocked"), pod("job", cpu=4, nodeName="finished"),
    ])  # fmt: skip
    scheduler = launch()
    waits_for(lambda: plane.apply(node("added")), "added")
    waits_for(lambda: plane.apply(node("tainted", taints=None)), "tainted")
    waits_for(lambda: plane.apply(node("cordoned", unschedulable=False)), "cordoned")
    ssd = {"disk": "ssd"}
    waits_for(lambda: plane.apply(node("labelled", labels=ssd)), "labelled", nodeSelector=ssd)
    waits_for(lambda: plane.apply(node("grown", cpu=2)), "grown", cpu=2)
    waits_for(lambda: plane.delete(pod("blocker")), "blocked")
    done = {"status": {"phase": "Succeeded"}}
    waits_for(lambda: plane.call("PATCH", f"{plane.path(pod('job'))}/status", done), "finished")
    db = {"app": "db"}
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": db}}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    target = pod("db", labels=db, nodeSelector={"kubernetes.io/hostname": "affine"})
    waits_for(lambda: plane.apply(target), "affine", affinity=near)

    plane.apply(pod("gated", schedulingGates=[{"name": "example.com/quota"}]))
    wait_for(lambda: scheduler.metric("scheduler_pending_pods", queue="gated") == 1)
    plane.call("PATCH", plane.path(pod("gated")), {"spec": {"schedulingGates": None}})
    node_of(plane, "gated")
    scheduler.assert_sound()


def test_a_pod_is_bound_once_its_claim_is(plane, launch):
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    claim = {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data"},
        "spec": storage | {"resources": {"requests": {"storage": "1Gi"}}},
    }
    volume = {
        "kind": "PersistentVolume",
        "metadata": {"name": "disk"},
        "spec": storage | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}},
    }
    mount = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    plane.apply([node("a"), claim, volume, pod("db", volumes=mount)])
    launch()
    assert "unbound immediate PersistentVolumeClaims" in refused(plane, "db")["message"]
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    claim["spec"]["volumeName"] = "disk"
    plane.apply(claim)
    assert node_of(plane, "db") == "a"


def test_an_urgent_pod_overtakes_a_backlog_and_the_rate_limit_holds(plane, proxy, launch):
    plane.apply([node("a", cpu=4000), priority_class("urgent", 1000)])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(plane.create, pods(2000)))
    launch(qps=50, burst=100)
    wait_for(lambda: len(proxy.seen("/binding")) > 120)
    plane.apply(pod("urgent", priorityClassName="urgent"))
    before = len(proxy.seen("/binding"))
    node_of(plane, "urgent")
    binds = proxy.seen("/binding")
    assert [request.json()["metadata"]["name"] for request in binds].index("urgent") < before + 150
    first = proxy.seen(r"/pods\?")[0].arrived
    assert all(index <= 100 + 50 * (r.arrived - first + 1) for index, r in enumerate(binds))


def test_binds_do_not_queue_behind_the_statuses_of_pods_that_do_not_fit(plane, proxy, launch):
    plane.apply([node("a"), *pods(150, cpu=8)])
    scheduler = launch(qps=20, burst=30)
    wait_for(lambda: scheduler.metric("scheduler_pending_pods", queue="unschedulable") == 150)
    plane.apply(pod("small"))
    node_of(plane, "small")
    writes = [request.method for request in proxy.seen("/status|/binding")]
    assert len(list(itertools.takewhile("PATCH".__eq__, writes))) < 120


def test_a_pod_that_needs_a_later_release_stays_pending(plane, proxy, launch):
    plane.apply(node("a"))
    proxy.on("GET /version", rewrite(lambda version: version.update(gitVersion="v1.36.2-gke.1")))
    newer = b'"spec":{"workloadRef":{"name":"training"},'
    proxy.edit_watch = lambda data: data.replace(b'"spec":{', newer) if b"member" in data else data
    launch(until="deciding as Kubernetes 1.36").wait_for_log("scheduling for")
    plane.apply([pod("member"), pod("plain")])
    assert "spec.workloadRef" in refused(plane, "member", "SchedulerError")["message"]
    wait_until_bound(plane, 1)
    assert placements(plane) == {"member": None, "plain": "a"}
