"""Dumps that lack pods, as kubectl really prints them."""

import pytest

from bayplan._cli import main
from tests.manifests.builders import node, obj, pod, workload


@pytest.fixture(scope="module")
def plane(_shared_plane):
    """No pod has a node, so that kubectl asks no kubelet for logs."""
    hard = {"hard": {"pods": "9"}}
    daemons, quota = _shared_plane.apply([
        workload("DaemonSet", "agent", meta={"namespace": "kube-system"})
        | {"status": {"currentNumberScheduled": 1}},
        obj("ResourceQuota", "few", {"namespace": "shop"}, spec=hard,
            status=hard | {"used": {"pods": "0"}}),
        obj("Namespace", "shop"),
        node("a"),
    ])[:2]  # fmt: skip
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": True}
    owned = {"ownerReferences": [owner | {"uid": daemons["metadata"]["uid"]}]}
    _shared_plane.apply([
        pod("agent-1", {"namespace": "kube-system"} | owned),
        pod("big", cpu="30"),
        pod("web", {"namespace": "shop", "labels": {"app": "web"}}),
        pod("db", {"namespace": "shop"}),
    ])  # fmt: skip
    assert _shared_plane.call("GET", _shared_plane.path(quota))["status"]["used"] == {"pods": "2"}
    yield _shared_plane
    _shared_plane.reset()


@pytest.fixture
def explain(plane, tmp_path, capsys):
    def run(*commands):
        (path := tmp_path / "dump").write_text("".join(plane.kubectl(*c.split()) for c in commands))
        return main(["explain", "-f", str(path)]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "whole", ["get nodes,pods,ds,quota -A -o json", "cluster-info dump --all-namespaces"]
)
def test_a_whole_dump_is_trusted(explain, whole):
    status, out, err = explain(whole)
    assert (status, "default/big" in out) == (1, True)
    assert "namespace" not in err


def test_the_pods_of_one_namespace(explain):
    assert "the pods of namespace shop only" in explain("get nodes,pods -n shop -o json")[2]


def test_cluster_info_holds_two_namespaces_unless_it_is_told_otherwise(explain):
    status, out, err = explain("cluster-info dump")
    assert (status, "default/big" in out) == (1, True)
    assert "namespace default and kube-system only" in err


def test_pods_that_a_status_counts_are_missed_in_one_warning(explain):
    err = explain("get nodes,ds,quota -A -o json", "get pods -A -l app=web -o json")[2]
    assert "(kube-system/ds/agent has 0 of 1 and shop/quota/few has 1 of 2)" in err


def test_logs_are_skipped_whatever_they_hold(plane, tmp_path, capsys):
    printed = plane.kubectl("cluster-info", "dump").encode()
    start = b"==== START logs for container main of pod default/big ====\n"
    log = b'{"kind": "Node"\n\xff\n==== END logs for container other of pod a/b ====\nno newline'
    assert start in printed
    (path := tmp_path / "dump").write_bytes(printed.replace(start, start + log))
    assert main(["explain", "-f", str(path)]) == 1
    path.write_bytes(printed.partition(start)[0] + start + log)
    assert main(["explain", "-f", str(path)]) == 2
    assert "cut short within a log" in capsys.readouterr().err


def test_logs_among_yaml_are_an_error_that_says_what_to_do(explain):
    status, _, err = explain("cluster-info dump -o yaml")
    assert (status, "--output-directory" in err) == (2, True)


def test_the_empty_files_of_a_folder_get_one_warning(plane, tmp_path, capsys):
    plane.kubectl("cluster-info", "dump", "-A", f"--output-directory={tmp_path}")
    assert main(["explain", "-f", str(tmp_path)]) == 1
    assert capsys.readouterr().err.count("no objects") == 1


def test_a_snapshot_from_which_a_namespaces_pods_were_cut(plane, tmp_path, capsys):
    assert main(["snapshot", "--kubeconfig", str(plane.kubeconfig())]) == 0
    lines = capsys.readouterr().out.splitlines()
    for cut, is_missed in (('"name":"db"', False), ('"name":"agent-1"', True)):
        (path := tmp_path / "cut.json").write_text("\n".join(x for x in lines if cut not in x))
        assert main(["explain", "-f", str(path)]) == 1
        assert ("lacks pods" in capsys.readouterr().err) == is_missed
