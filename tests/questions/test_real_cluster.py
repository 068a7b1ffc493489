"""Each question on one real cluster, which nothing here changes: live, dumped and snapshotted."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from bayplan._kube import listing
from bayplan._objects import ZONE
from bayplan._questions.setup import built_in_kinds
from bayplan.testing import node, pod
from tests import manual
from tests.live.builders import write_kubeconfig
from tests.live.proxy import Proxy, answer
from tests.questions import shop
from tests.questions.builders import (
    budget,
    copies_by_node,
    deployment,
    packing_configuration,
    pool,
    thing,
)
from tools.controlplane import ApiError, wait_for

EVERYTHING = "nodes,ns,pods,svc,deploy,rs,sts,ds,pdb,pv,pvc"


@pytest.fixture(scope="module")
def plane(_shared_plane):
    shop.build(_shared_plane)
    yield _shared_plane
    _shared_plane.reset()


@pytest.fixture(scope="module")
def dump(plane, tmp_path_factory):
    path = tmp_path_factory.mktemp("dump") / "cluster.yaml"
    path.write_text(plane.kubectl("get", EVERYTHING, "-A", "-o", "yaml"))
    return path


@pytest.fixture(autouse=True)
def _connected(_no_real_cluster, plane, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", shop.kubeconfig(plane, tmp_path / "kubeconfig"))
    monkeypatch.setattr(listing, "PAGE", 3)


@pytest.fixture
def ask(bayplan, saved, dump, tmp_path):
    """The answer from the live cluster, which that from a snapshot and from a dump must equal."""
    snapshot = tmp_path / "snapshot.json"
    snapshot.write_text(bayplan("snapshot").out)

    def run(command, *objects, dump_too=True):
        argv = [*command.split(), "-o", "json", *(["-f", saved(*objects)] if objects else [])]

        def outcome(*source):
            reply = bayplan(*argv, *source)
            found = reply.json
            found.get("summary", {}).pop("schedulingSeconds", None)
            assert found.pop("kubernetes")["version"] == "1.34"
            return reply.status, found

        status, live = outcome("--cluster")
        assert outcome("-n", "shop", "-f", snapshot) == (status, live)
        if dump_too:
            assert outcome("-n", "shop", "-f", dump)[1] | {"warnings": []} == live | {
                "warnings": []
            }
        return live

    return run


def blockers(found):
    return sorted(each["reason"] for each in found["blockers"])


def test_the_version_is_the_servers_and_a_snapshot_records_it(bayplan, plane, tmp_path):
    version = plane.call("GET", "/version")["gitVersion"]
    (snapshot := tmp_path / "snapshot.json").write_text(bayplan("snapshot").out)
    for flags, source in ((["--cluster"], "server"), ([], "snapshot")):
        stated = bayplan("simulate", "-f", snapshot, *flags, "-o", "json").json["kubernetes"]
        assert stated["source"] == source and stated["reason"].endswith(version)


def test_explain(ask):
    (big,) = ask("explain big", pod("big", cpu=3))["pods"]
    assert big["message"].startswith("0/3 nodes are available: 3 Insufficient cpu.")


def test_drain(ask):
    assert blockers(ask("drain a")) == ["PinnedVolume", "Unschedulable"]
    assert blockers(ask("drain b")) == ["Budget"]
    safe = ask("drain c")
    assert (safe["safe"], len(safe["pods"]), len(safe["staying"]), safe["warnings"]) == (
        True,
        1,
        1,
        [],
    )


def test_capacity(ask):
    assert copies_by_node(ask("capacity deploy/web")) == {"a": 1, "b": 1, "c": 2}
    # 4 of the 10 more pods fit on the old nodes, and 3 beside the daemon on each new one.
    assert ask("capacity --pool new --scale deploy/web=13", pool("new", 0))["nodeCount"] == 2


def test_simulate(ask):
    def counts(command, *objects):
        summary = ask(command, *objects)["summary"]
        return summary["scheduled"], summary["unschedulable"]

    assert counts("simulate") == (0, 0)
    assert counts("simulate --scale deploy/web=9") == (4, 2)
    assert counts("simulate --scale deploy/idle=5") == (4, 1)
    assert counts(f"simulate --remove-nodes {ZONE}=a") == (1, 1)
    assert counts("simulate", shop.web()) == (0, 0)
    # The first new pod goes to c, and so does the first old one. No node then has 2 cpu free.
    larger = shop.web(cpu=2)
    assert counts("simulate", larger) == (1, 1)
    larger["spec"]["strategy"] = {"type": "Recreate"}
    assert counts("simulate", larger) == (3, 0)


def test_compare(ask, saved):
    found = ask(f"compare --reschedule --scale deploy/web=1 {saved(packing_configuration())}")
    default, packed = (variant["result"]["nodesUsed"] for variant in found["variants"])
    assert default > packed


def test_the_namespace_is_the_contexts_unless_it_is_given(bayplan, plane):
    assert bayplan("capacity", "db-0").status != 2
    assert "namespace default" in bayplan("capacity", "db-0", "--context", "local").err
    assert (
        "namespace default" in bayplan("capacity", "db-0", "--kubeconfig", plane.kubeconfig()).err
    )
    assert bayplan("capacity", "db-0", "--context", "local", "-n", "shop").status != 2


def test_a_release_that_is_piped_in_without_f_gets_a_warning(bayplan, monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", 0) as pipe:
        monkeypatch.setattr("sys.stdin", stdin)
        assert bayplan("simulate").err == ""
        pipe.write(b"kind: Deployment")
        assert "standard input was not read" in bayplan("simulate").err


def test_a_snapshot_has_no_secrets(bayplan, dump, plane):
    assert dump.read_text().count(shop.SECRET) > 10
    for source in ((), ("-f", dump), ("--keep-annotation", "*configuration")):
        reply = bayplan("snapshot", *source)
        assert (reply.status, reply.err) == (0, "")
        assert "db-0" in reply.out
        for word in (shop.SECRET, "PASSWORD", "last-applied", "managedFields", "Secret"):
            assert word not in reply.out


def test_only_lists_are_sent_and_a_failed_one_is_an_error(bayplan, plane, tmp_path):
    with Proxy(plane) as proxy:
        user = {"token": plane.tokens["admin"]}
        through = write_kubeconfig(tmp_path / "proxied", proxy.url, proxy.certificate, user)
        assert bayplan("drain", "c", "--kubeconfig", through).status == 0
        assert proxy.seen("/poddisruptionbudgets")
        assert len(proxy.seen("^GET ")) == len(proxy.seen(""))
        assert not proxy.seen("secrets|configmaps")
        proxy.on("/poddisruptionbudgets", answer(500))
        for command in (["drain", "b"], ["snapshot"]):
            reply = bayplan(*command, "--kubeconfig", through)
            assert reply.status == 2
            assert "cannot list poddisruptionbudgets" in reply.err
    (tmp_path / "half.json").write_text(reply.out)
    assert bayplan("simulate", "-f", tmp_path / "half.json").status == 2


def test_what_may_not_be_listed_is_a_warning_in_a_snapshot_too(bayplan, plane, tmp_path):
    observer = ("--kubeconfig", plane.kubeconfig("observer"))
    refused = bayplan("drain", "b", *observer)
    assert refused.status == 2
    assert "cannot list pods" in refused.err
    rbac = "rbac.authorization.k8s.io"
    rules = [{"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["list"]}]
    grant = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "look"},
        "subjects": [{"kind": "User", "name": "observer"}],
    }
    plane.apply(thing(f"{rbac}/v1", "ClusterRole", "look", rules=rules))
    plane.apply(thing(f"{rbac}/v1", "ClusterRoleBinding", "look", **grant))
    wait_for(lambda: bayplan("simulate", *observer).status != 2)
    taken = bayplan("snapshot", *observer)
    (tmp_path / "partial.json").write_text(taken.out)
    warning = "poddisruptionbudgets.policy could not be read (forbidden), so a drain that a budget"
    assert warning in taken.err
    assert warning in bayplan("drain", "b", *observer).err
    assert warning in bayplan("drain", "b", "-f", tmp_path / "partial.json").err


def test_budgets_block_the_pods_that_the_eviction_api_refuses(bayplan, plane):
    ready, unready, starting = shop.status(True), shop.status(False), shop.status(False, "Pending")
    # The first pod is on the drained node. A budget with no app has an empty selector.
    cases = {
        "room": ([ready, ready], [("x", {"minAvailable": 1})]),
        "tight": ([ready], [("x", {"minAvailable": 1})]),
        "everything": ([ready], [("", {"minAvailable": 1})]),
        "others": ([ready], [("y", {"minAvailable": 1})]),
        "overlap": ([ready, ready], [("x", {"minAvailable": 1}), ("", {"minAvailable": 1})]),
        "unmanaged": ([ready, ready], [("x", {"maxUnavailable": 1})]),
        "starting": ([starting], [("x", {"minAvailable": 1})]),
        "sick": ([unready, ready], [("x", {"minAvailable": 1})]),
        "all-sick": ([unready], [("x", {"minAvailable": 1})]),
        "lenient": (
            [unready],
            [("x", {"minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"})],
        ),
    }
    objects, expected = [node("x"), node("y")], {}
    for case, (statuses, budgets) in cases.items():
        objects.append(thing("v1", "Namespace", case))
        for home, status in zip("xy", statuses, strict=False):
            objects.append(
                pod(home, namespace=case, node=home, labels={"app": "x"}) | {"status": status}
            )
        for n, (app, spec) in enumerate(budgets):
            objects.append(
                budget("", app, **spec) | {"metadata": {"name": f"{case}-{n}", "namespace": case}}
            )
            expected[f"{case}-{n}"] = statuses.count(ready) * (app != "y")
    objects[0]["spec"]["taints"] = objects[1]["spec"]["taints"] = [
        {"key": "k", "effect": "NoSchedule"}
    ]
    stored = plane.apply(objects)
    try:
        wait_for(lambda: expected.items() <= shop.healthy(plane).items())
        found = bayplan("drain", "x", "-o", "json").json
        refused = {f"{case}/x" for case in cases if not evictable(plane, case, "x")}
    finally:
        for each in reversed(stored):
            plane.delete(each)
    assert {p for b in found["blockers"] if b["reason"] == "Budget" for p in b["pods"]} == refused
    assert 3 < len(refused) < 7


def evictable(plane, namespace, name):
    path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction?dryRun=All"
    try:
        plane.call("POST", path, thing("policy/v1", "Eviction", name))
    except ApiError as error:
        assert "budget" in str(error).lower()
        return False
    return True


# The manual's names, and what they are called in this cluster.
OUR_NAMES = {
    "west-a": "a",
    "node-7": "c",
    "--context prod": "--context shop",
    "web-0": "db-0",
    "pool=old": f"{ZONE}=c",
}


def manual_commands():
    for page in ("simulate", "snapshot", "html"):
        yield from manual.blocks(f"{page}.md", "sh")
    # Those that write to a cluster would change this one.
    table = re.findall(r"\| `(bayplan (?!run|nodes).*?)` \|", manual.read("README.md"))
    yield "\n".join(table)


@pytest.mark.parametrize("script", [*manual_commands()], ids=lambda script: script[:30])
def test_the_manuals_commands_give_answers(script, dump, tmp_path):
    (tmp_path / "examples").symlink_to(manual.ROOT / "examples")
    (tmp_path / "dump.yaml").symlink_to(dump)
    (tmp_path / "release.yaml").write_text(json.dumps(shop.web(4)))
    for name in ("packed.yaml", "scheduler.yaml"):
        (tmp_path / name).write_text(manual.block("configuration.md", "yaml"))
    (tmp_path / "cluster.yaml").write_text(manual.block("input.md", "yaml"))
    (tmp_path / "tasks.csv").write_text(manual.block("replay.md", "csv", "A CSV of tasks"))
    for theirs, ours in OUR_NAMES.items():
        script = script.replace(theirs, ours)
    prelude = f"""
        helm() {{ cat release.yaml; }}
        bayplan() {{ {shlex.quote(sys.executable)} -m bayplan "$@"; echo $? >> statuses; }}
    """
    run = subprocess.run(["bash", "-c", prelude + script], cwd=tmp_path, capture_output=True)
    statuses = (tmp_path / "statuses").read_text().split()
    assert len(statuses) == script.count("bayplan ")
    assert set(statuses) <= {"0", "1"}, run.stderr.decode()


def test_the_documented_step_gates_a_release_with_the_documented_role(plane, tmp_path):
    (step,), role = map(yaml.safe_load, manual.blocks("check.md", "yaml"))
    rbac = "rbac.authorization.k8s.io"
    grant = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": role["metadata"]["name"]},
        "subjects": [{"kind": "User", "name": "ci"}],
    }
    plane.apply([role, thing(f"{rbac}/v1", "ClusterRoleBinding", "ci", **grant)])
    review = {"spec": {"user": "ci", "resourceAttributes": {"verb": "list", "resource": "pods"}}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_for(lambda: plane.call("POST", reviews, review)["status"]["allowed"])
    script, summary = step["run"].replace('pipx install "$BAYPLAN"', ""), tmp_path / "summary.md"
    environment = {
        "PATH": manual.PATH,
        "KUBECONFIG_TEXT": Path(shop.kubeconfig(plane, tmp_path / "ci", "ci")).read_text(),
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_STEP_SUMMARY": str(summary),
    }
    for cpu, status in (("10m", 0), (64, 1)):
        (tmp_path / "release.yaml").write_text(json.dumps(deployment("new", 1, cpu=cpu)))
        argv = ["bash", "-eo", "pipefail", "-c", script]
        done = subprocess.run(argv, cwd=tmp_path, env=os.environ | environment, capture_output=True)
        assert (done.returncode, done.stderr) == (status, b"")
    assert re.findall(r"The release (\w+)", summary.read_text()) == ["passes", "fails"]
    granted = {
        (g, r) for rule in role["rules"] for g in rule["apiGroups"] for r in rule["resources"]
    }
    assert {(kind.group, kind.plural) for kind in built_in_kinds()} <= granted
