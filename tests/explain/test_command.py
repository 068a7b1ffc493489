"""`bayplan explain` and `bayplan simulate` as a person reads them."""

import json
import re
from functools import partial
from pathlib import Path

import pytest

from bayplan._cli import main
from bayplan.testing import node, nodes, pod, pods
from tests.explain.builders import apart, budget, run, workload

ROOT = Path(__file__).parents[2]


@pytest.fixture
def bayplan(capsys, tmp_path):
    return partial(run, capsys, tmp_path)


def test_the_demo_has_one_pending_pod_and_says_why(capsys):
    demo = ["-f", str(ROOT / "examples" / "demo")]
    assert main(["simulate", *demo]) == 1
    assert capsys.readouterr().out.startswith("1 of 24 pods stays Pending")
    assert main(["explain", *demo, "--simulate", "job/reindex"]) == 1
    out, err = capsys.readouterr()
    assert "x needs 20Gi memory, and the whole node has 16Gi" in out
    assert "1. Tolerate the taint dedicated=database:NoSchedule: fits on 2 nodes" in out
    assert not err


def test_thousands_of_nodes_and_replicas_fit_on_one_screen(bayplan):
    varied = [
        node(
            f"n{i}",
            cpu=1 + i % 7,
            memory=f"{1 + i % 5}Gi",
            taints=[f"t{i % 50}:NoSchedule"] * (i % 2),
            unschedulable=i % 11 == 0,
            labels={"disk": "ssd" if i % 3 else "hdd"},
        )
        for i in range(5000)
    ]
    big = pod("web", cpu=8, memory="3Gi", node_selector={"disk": "ssd"})
    status, out, _ = bayplan([*varied, workload("Deployment", big, 500)], "explain")
    assert status == 1
    assert len(out.splitlines()) <= 40
    assert max(map(len, out.splitlines()[1:])) <= 120
    assert "The same goes for 499 more replicas" in out
    counts = re.findall(r"^  ([\d,]+) (?:more )?nodes", out, re.MULTILINE)
    assert sum(int(count.replace(",", "")) for count in counts) == 5000


def test_pods_beyond_the_first_few_get_a_line_each(bayplan):
    _, out, _ = bayplan([node("n"), *pods(40, cpu=9), pod("fine")], "explain")
    assert out.count("What is in the way") == 5
    assert len(re.findall(r"^  - default/pod-\d+: no room on", out, re.MULTILINE)) == 30
    assert "and 6 more, of which 5 do not fit" in out


def test_the_winner_is_compared_with_the_node_that_was_named(bayplan):
    objects = [
        node("idle"),
        node("busy", taints=["old:PreferNoSchedule"]),
        node("tiny", cpu="1m"),
        pod("other", cpu=2, memory="8Gi", node="busy"),
        pod("p", cpu=1, memory="4Gi"),
    ]
    status, out, _ = bayplan(objects, "explain", "p", "--node", "busy")
    assert status == 0
    assert "idle beats busy by 350 points" in out
    assert "+300 TaintToleration: idle has no such taint; busy has old:PreferNoSchedule" in out
    assert "+50 NodeResourcesFit: idle would be at 25% cpu, 25% memory; busy would be at 75%" in out
    assert re.search(r"total +475 +125\n", out)
    _, out, _ = bayplan(objects, "explain", "p", "--node", "tiny", "-o", "json")
    comparison = json.loads(out)["pods"][0]["comparison"]
    assert comparison["winner"] == "idle"
    assert [each["reason"] for each in comparison["node"]["blockers"]] == ["Insufficient cpu"]


def test_a_running_pod_is_judged_without_its_own_weight(bayplan):
    status, out, _ = bayplan([*nodes(2), pod("p", cpu=4, node="node-1")], "explain", "p")
    assert status == 0
    assert "runs on node-1. Placed anew, it fits on 2 of 2 nodes." in out
    assert "node-1 wins, level with 1 more" in out


@pytest.mark.parametrize(
    "name", ["db-0", "shop/db-0", "pod/db-0", "db", "sts/db", "shop/db", "shop/statefulset/db"]
)
def test_names(bayplan, name):
    objects = [node("n"), workload("StatefulSet", pod("db", namespace="shop"), 1)]
    status, out, _ = bayplan(objects, "explain", name, "-n", "shop")
    assert (status, out.split()[0]) == (0, "shop/db-0")


@pytest.mark.parametrize(
    ("argv", "error"),
    [
        (["frontent"], "no pod or workload frontent in namespace default; there is frontend"),
        (["db"], "there is shop/db"),
        (["done"], "pods that have finished do not count"),
        (["shpo/db"], "no pod or workload db in namespace shpo; there is shop/db"),
        (["idle"], "default/deploy/idle has no pod"),
        (["deploy/ghost"], "no Deployment named 'ghost'"),
        (["frontend", "--node", "ghost"], "there is no node 'ghost'"),
        (["frontend", "--node", "node/nn"], "there is no node 'nn'; did you mean n?"),
        (["pod", "frontend"], "join a kind to its name, as in pod/NAME"),
    ],
)
def test_a_wrong_name_is_an_error_and_prints_nothing(bayplan, argv, error):
    objects = [
        node("n"),
        pod("frontend"),
        pod("db", namespace="shop"),
        pod("done") | {"status": {"phase": "Succeeded"}},
        workload("Deployment", pod("idle"), 0),
    ]
    status, out, err = bayplan(objects, "explain", *argv, "-o", "json")
    assert (status, out) == (2, "")
    assert error in err


def test_simulate_says_when_a_budget_was_broken(bayplan):
    victim = pod("low", cpu=3, labels={"app": "web"}, node="n")
    objects = [node("n"), victim, budget("web"), pod("p", cpu=2, priority=9)]
    _, out, _ = bayplan(objects, "simulate")
    assert "Preemption broke 1 PodDisruptionBudget: default/web." in out
    assert "default/p evicted default/low from n, which broke the budget default/web" in out


def test_simulate_explains_the_cluster_as_it_ended_up(bayplan):
    objects = [node("n", zone="z"), workload("Deployment", pod("web", cpu="1500m"), 5)]
    status, out, _ = bayplan(objects, "simulate")
    assert status == 1
    assert re.search(r"default/deploy/web +2 of 5 +n\n", out)
    assert "needs 1.5 cpu, 1 free of 4" in out
    assert "nodes are available" not in out


def test_simulate_tells_one_story_once(bayplan):
    _, out, _ = bayplan([node("n"), pod("a", cpu=9), pod("b", cpu=9), pod("c", cpu=8)], "simulate")
    assert "Pending: default/a and default/b\n  x 1 node: needs 9 cpu" in out
    assert "Pending: default/c\n  x 1 node: needs 8 cpu" in out


def test_simulate_tells_of_a_pod_that_failed_after_the_filters(bayplan, tmp_path):
    plugin = tmp_path / "closed.py"
    plugin.write_text(
        "from bayplan import Plugin, Reject\n"
        "class Closed(Plugin):\n"
        "    def permit(self, cycle, node):\n"
        "        return Reject('closed today')\n"
    )
    objects, flags = [node("n"), pod("p")], ("--plugin", str(plugin))
    assert "closed today" in bayplan(objects, "simulate", *flags)[1]
    assert "closed today" in bayplan(objects, "explain", "--simulate", *flags)[1]


def test_mutual_anti_affinity_is_said_once(bayplan):
    objects = [node("n"), workload("Deployment", pod("zk", affinity=apart("zk")), 2)]
    assert bayplan(objects, "explain", "--simulate")[1].count("x the pod may not share") == 1
    assert "with the pod" not in bayplan(objects, "explain", "--simulate")[1]
    assert bayplan(objects, "simulate")[1].count("may not share") == 1
    stranger = [node("n"), pod("a", labels={"app": "zk"}, node="n")]
    stranger += (
        pod("b", affinity=apart("p"), node="n"),
        pod("p", labels={"app": "p"}, affinity=apart("zk")),
    )
    assert len(re.findall("x .*may not share", bayplan(stranger, "explain")[1])) == 2


UNBOUND = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "unbound", "namespace": "default", "uid": "claim"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}


@pytest.mark.parametrize(
    "volume",
    [
        {"persistentVolumeClaim": {"claimName": "missing"}},
        {"persistentVolumeClaim": {"claimName": "unbound"}},
        {"ephemeral": {"volumeClaimTemplate": {"spec": UNBOUND["spec"]}}},
    ],
)
def test_a_faulty_claim_is_the_one_thing_in_the_way(bayplan, volume):
    dumped = pod("p", volumes=[{"name": "data"} | volume])
    dumped["metadata"] |= {"namespace": "default", "uid": "p"}
    status, out, _ = bayplan([node("n"), UNBOUND, dumped], "explain")
    assert (status, out.count("  x ")) == (1, 1)
    assert "Once that is solved, nothing else is in the way on 1 of 1 node.\n\nDecided as" in out


def test_simulate_names_the_pending_workloads_that_it_does_not_explain(bayplan):
    _, out, _ = bayplan([node("n"), *(pod(name, cpu=9) for name in "abcdefg")], "simulate")
    assert "Also Pending: default/f and default/g\n" in out


def test_simulate_tells_a_release_from_what_was_pending_before(bayplan):
    old = pod("old", cpu=9)
    old["metadata"] |= {"namespace": "default", "uid": "old", "resourceVersion": "1"}
    line = "1 of the Pending pods was Pending in the cluster already."
    assert line in bayplan([node("n"), old, pod("release")], "simulate")[1]
    assert "already" not in bayplan([node("n"), pod("big", cpu=9), pod("release")], "simulate")[1]
