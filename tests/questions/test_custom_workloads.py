"""Custom workloads in a snapshot, and on a real API server."""

import copy

import pytest

from tests.manifests.builders import dumped, pool
from tests.manifests.custom import custom, lws, rollout, rollout_pods
from tests.manifests.test_custom_workloads import (
    COUNTS,
    RUNNING,
    by_reference,
    made,
    referenced,
)
from tests.questions import shop


def with_env(manifest, value):
    """Every container gets a variable."""
    todo = [manifest := copy.deepcopy(manifest)]
    while todo:
        if isinstance(item := todo.pop(), dict):
            for container in item.get("containers", ()):
                container["env"] = [{"name": "TOKEN", "value": value}]
            todo += item.values()
        elif isinstance(item, list):
            todo += item
    return manifest


@pytest.fixture
def snapshot(ask, tmp_path):
    def take(*objects):
        (path := tmp_path / "snapshot.json").write_text(ask("snapshot", *objects).out)
        assert "hunter2" not in path.read_text()
        return path

    return take


def test_a_snapshot_keeps_what_counts_and_no_env(snapshot):
    for objects, pods in COUNTS:
        assert made(snapshot(pool(count=9), *(with_env(o, "hunter2") for o in objects))) == pods


@pytest.mark.parametrize("name", RUNNING)
def test_a_snapshot_tells_that_an_env_value_has_changed(snapshot, name):
    build, pods, *_ = RUNNING[name]
    cluster = snapshot(*pods, dumped(with_env(build(), "hunter2")))
    assert made(cluster, with_env(build(), "hunter2")) == {}
    assert made(cluster, with_env(build(), "new")).total() == 4


def test_a_snapshot_tells_that_of_a_referenced_deployment_too(snapshot):
    stored = dumped(by_reference()), dumped(with_env(referenced(), "hunter2"))
    cluster = snapshot(*rollout_pods(), *stored)
    assert made(cluster, by_reference()) == made(cluster, with_env(referenced(), "hunter2")) == {}
    assert made(cluster, with_env(referenced(), "new")) == {"rollout/t": 4}


def serve(plane, manifest):
    group, version = manifest["apiVersion"].split("/")
    plural = f"{manifest['kind'].lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = custom(
        "CustomResourceDefinition",
        f"{plural}.{group}",
        None,
        "apiextensions.k8s.io/v1",
        group=group,
        scope="Namespaced",
        names={"kind": manifest["kind"], "plural": plural},
        versions=[{"name": version, "served": True, "storage": True, "schema": schema}],
    )
    plane.apply([definition])
    plane.kubectl("wait", "--for=condition=Established", f"crd/{plural}.{group}")
    plane.apply([manifest])


def test_a_live_clusters_custom_workloads_are_read_if_served(
    fresh_plane, bayplan, saved, tmp_path, monkeypatch
):
    plane = fresh_plane()
    monkeypatch.setenv("KUBECONFIG", shop.kubeconfig(plane, tmp_path / "kubeconfig"))
    for manifest in (rollout(), lws()):
        serve(plane, manifest | {"metadata": {"name": "t", "namespace": "default"}})
    (path := tmp_path / "snapshot.json").write_text(bayplan("snapshot").out)
    scale = "--scale", "default/rollout/t=3", "--scale", "default/lws/t=2"
    for source in (["--cluster"], ["-f", str(path)]):
        answer = bayplan("simulate", *source, "-f", saved(pool(count=3)), *scale, "-o", "json")
        assert (answer.status, len(answer.json["pods"]), answer.json["warnings"]) == (0, 9, [])
