import sys

import pytest

from tools.controlplane import BinaryUnavailable, binary, wait_for

CONTAINERS = [{"name": "main", "image": "pause"}]


def make(kind, name, namespace=None, **fields):
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}


def test_apply_writes_status_and_updates_what_exists(plane):
    pod = make("Pod", "p", "team", spec={"containers": CONTAINERS}, status={"phase": "Running"})
    node = make("Node", "n", status={"allocatable": {"cpu": "1"}})
    stored = plane.apply([pod, node, make("Namespace", "team")])
    assert [each["kind"] for each in stored] == ["Pod", "Node", "Namespace"]
    assert plane.get("Pod", "p", "team")["status"]["phase"] == "Running"

    plane.apply(node | {"spec": {"unschedulable": True}, "status": {"allocatable": {"cpu": "2"}}})
    shown = "-o=jsonpath={.spec.unschedulable} {.status.allocatable.cpu}"
    assert plane.kubectl("get", "node", "n", shown) == "true 2"


def test_reset_removes_what_was_made_and_nothing_else(plane):
    stuck = make("Pod", "stuck", "team", spec={"containers": CONTAINERS, "nodeName": "n"})
    stuck["metadata"]["finalizers"] = ["example.com/hold"]
    made = [make("Namespace", "team"), make("Node", "n"), make("Lease", "l", "kube-system"), stuck]
    plane.apply(made)
    process = plane.spawn("idle", [sys.executable, "-c", "import signal; signal.pause()"])

    plane.reset()

    assert process.poll() is not None
    assert not any(plane.get(each["kind"], **each["metadata"]) for each in made[:3])
    assert plane.items("Pod") == []
    assert plane.get("ClusterRole", "system:kube-scheduler")
    assert len(plane.apply(made)) == 4


def test_controllers_act_on_data_from_before_a_restart(fresh_plane):
    plane = fresh_plane(keep_admission=["ServiceAccount"])
    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": CONTAINERS}}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    plane.apply(make("ReplicaSet", "web", spec=spec))
    plane.restart_apiserver()
    plane.start_controller_manager(["serviceaccount", "replicaset"])

    pods = wait_for(lambda: plane.items("Pod"))

    assert pods[0]["spec"]["volumes"][0]["name"].startswith("kube-api-access-")


def test_a_missing_program_names_the_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(BinaryUnavailable, match=f"etcd is not in {tmp_path}"):
        binary("etcd")


def test_a_timeout_names_the_condition():
    with pytest.raises(TimeoutError, match=r"test_controlplane\.py:\d+\); last got 0"):
        wait_for(lambda: 0, timeout=0)
