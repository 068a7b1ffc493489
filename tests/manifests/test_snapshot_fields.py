"""What a snapshot keeps for rollouts and admission, and what an older one cannot tell."""

import json

import pytest

from bayplan._cli import main
from bayplan._manifests.catalog import DEPLOYMENT, Catalog
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Warnings
from bayplan._manifests.snapshot import template_changed
from bayplan._manifests.workload import WorkloadSpec
from bayplan._objects import POD, merge_patch
from tests.manifests.builders import dumped, node, obj, owned_by, pod, workload

SECRET = "hunter2"


def web(value=SECRET, image="app:1", **container):
    main = {"name": "main", "image": image, "env": [{"name": "KEY", "value": value}]}
    return workload(pods={"containers": [main | container]})


@pytest.fixture
def snapshot(tmp_path, capsys):
    """Takes a snapshot of objects or of a file, and returns its path."""

    def take(*objects, of=None):
        (source := tmp_path / "source.json").write_text("\n".join(map(json.dumps, objects)))
        assert main(["snapshot", "-f", str(of or source)]) == 0
        (path := tmp_path / "snapshot.json").write_text(capsys.readouterr().out)
        return path

    return take


def items(path):
    return json.loads(path.read_text())["items"]


def read(*sources):
    inventory = Inventory(Catalog([]), "default", (), Warnings())
    inventory.read(sources)
    return inventory


def changes(*sources):
    (applied,) = read(*sources)[DEPLOYMENT]
    return template_changed(applied, applied.running)


def as_the_first_release_wrote(path):
    text = path.read_text().replace(',"securityContext":{}', "")
    path.write_text(text.replace('"templateHashes"', '"other"'))
    return path


def test_a_change_to_what_was_left_out_shows_in_the_hash(snapshot):
    taken = snapshot(dumped(web()))
    assert SECRET not in taken.read_text()
    for running in (dumped(web()), taken, snapshot(of=taken)):
        assert changes(running, web()) is False
        assert changes(running, web("other")) is True
        assert changes(web(args=["-v"]), running) is True


def test_an_older_snapshot_tells_only_what_it_has_kept(snapshot):
    old = as_the_first_release_wrote(snapshot(dumped(web())))
    assert changes(old, web(image="app:2")) is True
    assert changes(old, web("other", securityContext={"runAsUser": 1})) is None
    assert changes(snapshot(of=old), web("other")) is None
    record = {"apiVersion": "bayplan/v1", "kind": "Snapshot", "status": {"listed": []}}
    old.write_text(json.dumps({"kind": "List", "items": [*items(old), record]}, indent=1))
    assert changes(old, web("other")) is None


def test_a_workload_that_was_copied_out_of_a_snapshot_is_compared_as_it_was_cut(snapshot):
    taken = snapshot(dumped(web()))
    (copy,) = items(taken)
    relabelled = {"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}}
    assert changes(taken, merge_patch(copy, {"spec": {"replicas": 9}})) is False
    assert changes(taken, merge_patch(copy, relabelled)) is True


def test_a_manifest_gets_no_hash_as_it_has_no_salt(snapshot):
    assert "templateHashes" not in snapshot(web()).read_text()


def test_the_security_fields_of_an_owners_pods_are_known_unless_they_were_left_out(snapshot):
    owned = dumped(pod("p", owned_by("ReplicaSet", "rs"), hostPID=True))
    for source in (owned, snapshot(owned)):
        assert read(source).security_of(POD.convert(owned)).host_pid
    assert read(as_the_first_release_wrote(snapshot(owned))).security_of(POD.convert(owned)) is None


@pytest.mark.parametrize("order", [list, reversed])
def test_an_operators_pods_need_not_be_alike_to_pod_security(tmp_path, capsys, order):
    (owner,) = owned_by("Database", "db")["ownerReferences"]
    meta = {"ownerReferences": [owner | {"apiVersion": "example.com/v1"}]}
    pods = [pod("plain", meta, nodeName="a"), pod("agent", meta, nodeName="b", hostPID=True)]
    level = {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}
    objects = [obj("Namespace", "default", level), node("a"), node("b"), *order(pods)]
    (path := tmp_path / "dump.json").write_text(json.dumps([*map(dumped, objects)]))
    assert main(["drain", "a", "-f", str(path)]) == 0
    assert main(["drain", "b", "-f", str(path)]) == 1
    assert "hostPID" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kept", "dropped"),
    [
        ('pods "web-1" is forbidden: exceeded quota: few, requested: pods=1', ""),
        ('pods "web-1" is forbidden: [maximum cpu usage per Container is 1, but limit is 2]', ""),
        ('admission webhook "a.example.com" denied the request', f": KEY={SECRET}"),
        ("", f'Pod "web-1" is invalid: spec.containers[0].env[0]: Invalid value: "{SECRET}"'),
    ],
)
def test_a_message_is_kept_only_as_far_as_it_can_quote_no_value(snapshot, kept, dropped):
    failure = {"type": "ReplicaFailure", "status": "True", "message": kept + dropped}
    (item,) = items(snapshot(dumped(web(), conditions=[failure])))
    assert item["status"]["conditions"][0].get("message", "") == kept


def test_every_field_that_is_read_of_a_workload_is_kept(snapshot):
    spec = dict.fromkeys(WorkloadSpec.__struct_encode_fields__, 1)
    (item,) = items(snapshot(dumped(web() | {"spec": spec})))
    assert item["spec"] == spec
