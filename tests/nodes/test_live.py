"""`bayplan nodes` as a process, on the real API server."""

import json

import pytest
import yaml

from bayplan import testing
from tests.kubelet.builders import pod, pool, workload
from tests.live.running import BAYPLAN
from tests.replay.helpers import overgrowth
from tools.controlplane import wait_for

SIMULATED = [{"key": "bayplan/simulated", "operator": "Exists"}]
PRESSURE = "node.kubernetes.io/memory-pressure"


@pytest.fixture
def launch(tmp_path):
    started = []

    def launch(plane, objects, *flags, until="serving"):
        name = f"nodes-{len(started)}"
        (path := tmp_path / f"{name}.yaml").write_text(yaml.dump_all(objects))
        argv = [BAYPLAN, "nodes", "-f", str(path), f"--kubeconfig={plane.kubeconfig()}", *flags]
        started.append(process := plane.spawn(name, argv))
        wait_for(lambda: process.poll() is not None or until in plane.log(name))
        assert until in plane.log(name), plane.log(name)
        return process

    return launch


def taints(plane, name):
    return {taint["key"] for taint in plane.get("Node", name)["spec"].get("taints", [])}


def condition(obj, name):
    return next((c for c in obj["status"].get("conditions", []) if c["type"] == name), {})


def reasons(plane, name):
    return {e["reason"] for e in plane.items("Event") if e["involvedObject"]["name"] == name}


def status(plane, name, phase):
    wait_for(
        lambda: plane.get("Pod", name)["status"]["phase"] == phase, 30, f"{name} to be {phase}"
    )
    return plane.get("Pod", name)["status"]


def test_a_pod_outgrows_its_node_and_its_replacement_lands_elsewhere(plane, launch):
    def placed(app, phase):
        pods = [p for p in plane.items("Pod") if p["metadata"]["labels"]["app"] == app]
        return [p for p in pods if p["status"]["phase"] == phase]

    def homes(app):
        return [each["spec"]["nodeName"] for each in placed(app, "Running")]

    plane.start_controller_manager(["deployment", "replicaset", "nodelifecycle"])
    flags = [f"--kubeconfig={plane.kubeconfig('scheduler')}", "--leader-elect=false"]
    plane.spawn("scheduler", [BAYPLAN, "run", *flags, "--secure-port=0"])
    objects = overgrowth(tolerations=SIMULATED)
    nodes = launch(plane, objects)
    plane.apply([each for each in objects if each["kind"] != "NodePool"])

    wait_for(lambda: homes("growing") == homes("steady") == ["tight-0"])
    wait_for(lambda: PRESSURE in taints(plane, "tight-0"))
    pressure = condition(plane.get("Node", "tight-0"), "MemoryPressure")
    assert (pressure["status"], pressure["reason"]) == ("True", "KubeletHasInsufficientMemory")

    wait_for(lambda: homes("growing") == ["roomy-0"])
    (evicted,) = placed("growing", "Failed")
    assert evicted["status"]["reason"] == "Evicted"
    assert evicted["status"]["message"].startswith("The node was low on resource: memory.")
    assert condition(evicted, "DisruptionTarget")["reason"] == "TerminationByKubelet"

    wait_for(lambda: taints(plane, "tight-0") == {"bayplan/simulated"})
    assert (homes("steady"), placed("steady", "Failed")) == (["tight-0"], [])
    assert plane.get("Deployment", "growing")["status"]["availableReplicas"] == 1
    assert {"NodeHasInsufficientMemory", "EvictionThresholdMet"} <= reasons(plane, "tight-0")
    lease = plane.get("Lease", "tight-0", "kube-node-lease")
    assert lease["spec"]["renewTime"] > pressure["lastTransitionTime"]

    nodes.terminate()
    assert nodes.wait(30) == 0
    assert plane.items("Node") == plane.items("Lease", "kube-node-lease") == []


def test_the_lives_of_pods_and_the_status_of_their_node(plane, launch):
    csi = {"driver": "disk.example.com", "volumeHandle": "v1"}
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
    volume = {"kind": "PersistentVolume", "spec": modes | {"capacity": size, "csi": csi}}
    wanted = modes | {"resources": {"requests": size}, "volumeName": "data"}
    claim = {"kind": "PersistentVolumeClaim", "spec": wanted}
    plane.apply(
        each | {"apiVersion": "v1", "metadata": {"name": "data"}} for each in (volume, claim)
    )
    theirs = plane.apply([testing.node("real"), pod("theirs", node="real")])
    general = pool(kubelet={"kubeReserved": {"cpu": 1}}, machine={"runtimeHandlers": ["kata"]})
    general["spec"]["devices"] = [{"driver": "gpu.example.com", "count": 2}]
    nodes = launch(plane, [general], "--no-taint", "--from-host")

    node = plane.get("Node", "general-0")
    assert (node["metadata"]["labels"]["bayplan/simulated"], node["spec"]) == ("true", {})
    reported = node["status"]
    assert (reported["capacity"]["cpu"], reported["allocatable"]["cpu"]) == ("4", "3")
    assert reported["nodeInfo"]["kubeletVersion"] == "v1.34.0+bayplan"
    assert reported["daemonEndpoints"] == {"kubeletEndpoint": {"Port": 10250}}
    assert [handler["name"] for handler in reported["runtimeHandlers"]] == ["", "kata"]
    assert condition(plane.get("Node", "host-0"), "Ready")["status"] == "True"
    assert [each["spec"]["nodeName"] for each in plane.items("ResourceSlice")] == ["general-0"]

    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    limits, here = {"memory": "1Gi"}, {"node": "general-0"}
    plane.apply(
        [
            pod("server", cpu=2, volumes=mounts, **here),
            pod("late", cpu=2, **here),
            pod("brief", script={"duration": "200ms"}, restart_policy="Never", **here),
            pod("once", "2Gi", limits=limits, restart_policy="Never", **here),
            pod("looping", "2Gi", limits=limits, **here),
            pod("garbled", "lots", **here),
        ]
    )
    assert status(plane, "server", "Running")["containerStatuses"][0]["ready"]
    assert status(plane, "late", "Failed")["reason"] == "OutOfcpu"
    assert "terminated" in status(plane, "brief", "Succeeded")["containerStatuses"][0]["state"]
    assert "OOMKilled" in json.dumps(status(plane, "once", "Failed"))
    wait_for(lambda: "CrashLoopBackOff" in json.dumps(plane.get("Pod", "looping")))
    wait_for(lambda: "InvalidAnnotation" in reasons(plane, "garbled"))
    in_use = plane.get("Node", "general-0")["status"]["volumesInUse"]
    assert in_use == ["kubernetes.io/csi/disk.example.com^v1"]

    plane.call("DELETE", "/api/v1/namespaces/default/pods/server?gracePeriodSeconds=600")
    wait_for(lambda: plane.get("Pod", "server") is None)
    assert "volumesInUse" not in plane.get("Node", "general-0")["status"]

    plane.call("PATCH", "/api/v1/nodes/general-0", {"spec": {"unschedulable": True}})
    wait_for(lambda: "NodeNotSchedulable" in reasons(plane, "general-0"))
    given_up = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    plane.call("PATCH", "/api/v1/nodes/general-0/status", given_up)
    wait_for(lambda: condition(plane.get("Node", "general-0"), "Ready")["status"] == "True")

    nodes.terminate()
    assert nodes.wait(30) == 0
    assert [*plane.items("Node"), plane.get("Pod", "theirs")] == theirs
    assert plane.items("ResourceSlice") == []


def test_a_kubelet_preempts_rejects_and_deletes_images(plane, launch):
    launch(plane, [pool(kubelet={}, machine={"images": {"old:1": "9Gi"}})], "--no-taint")
    assert plane.get("Node", "general-0")["status"]["images"][0]["names"] == ["old:1"]
    here, critical = {"node": "general-0"}, {"priority_class_name": "system-node-critical"}
    plane.apply([pod("web", cpu=3, **here), pod("iis", os={"name": "windows"}, **here)])
    status(plane, "web", "Running")
    plane.apply(pod("agent", script={"usage.ephemeral-storage": "80Gi"}, cpu=2, **critical, **here))

    assert status(plane, "iis", "Failed")["reason"] == "PodOSNotSupported"
    assert status(plane, "web", "Failed")["reason"] == "Preempting"
    assert (
        condition(plane.get("Pod", "web"), "DisruptionTarget")["reason"] == "TerminationByKubelet"
    )
    status(plane, "agent", "Running")
    wait_for(lambda: not plane.get("Node", "general-0")["status"].get("images"))


def test_a_deleted_pod_ends_as_on_sigterm_and_fails_its_job(plane, launch):
    plane.start_controller_manager(["job"])
    launch(plane, [pool()], "--no-taint")
    rule = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [143]}}
    template = pod("task", node="general-0")
    plane.apply(workload("Job", template, podFailurePolicy={"rules": [rule]}))
    (running,) = wait_for(
        lambda: [each for each in plane.items("Pod") if each["status"]["phase"] == "Running"]
    )

    plane.call("DELETE", plane.path(running))
    failed = wait_for(lambda: condition(plane.get("Job", "task"), "Failed"))
    assert failed["reason"] == "PodFailurePolicy"
    assert "exit code 143" in failed["message"]
    assert "succeeded" not in plane.get("Job", "task")["status"]


def test_it_takes_no_name_but_from_a_run_that_is_dead(plane, launch):
    real = plane.apply(testing.node("real-0"))
    assert launch(plane, [pool(), pool("real")], until="already has real-0").wait(30) == 2
    assert plane.items("Node") == real

    first = launch(plane, [pool(count=2)])
    first.kill()
    first.wait()
    assert launch(plane, [pool()], until="another `bayplan nodes` has general-0").wait(30) == 2
    for lease in plane.items("Lease", "kube-node-lease"):
        plane.call(
            "PATCH", plane.path(lease), {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}
        )
    launch(plane, [pool()])
    assert [node["metadata"]["name"] for node in plane.items("Node")] == ["general-0", "real-0"]


def test_the_kubelets_report_the_release_that_is_asked_for(plane, launch):
    launch(plane, [pool("general")], "--emulated-version=1.32")
    reported = plane.get("Node", "general-0")["status"]
    assert reported["nodeInfo"]["kubeletVersion"] == "v1.32.0+bayplan"


def test_a_file_without_a_pool_is_named(plane, launch):
    assert launch(plane, [testing.node("a")], until="there is no NodePool in").wait(30) == 2


def test_a_pool_follows_its_script(plane, launch):
    launch(plane, [pool(annotations={"arrival": "200ms", "failure": "1s", "recovery": "4s"})])
    wait_for(lambda: "general-0 has failed" in plane.log("nodes-0"))
    plane.apply(pod("p", node="general-0"))
    status(plane, "p", "Running")
    assert "general-0 has recovered" in plane.log("nodes-0")
