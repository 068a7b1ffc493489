"""A pod's operating system, and preemption for a critical pod. `test_recorded.py` has the rest."""

import pytest
import yaml

from bayplan import testing
from bayplan._cli import main
from bayplan._objects import POD
from tests.kubelet.builders import Bench, pod, pool, workload
from tests.replay.helpers import replay, told
from tests.worlds import unstarted

CRITICAL = {"priority_class_name": "system-node-critical"}
WINDOWS = {"os": {"name": "windows"}}


def critical(**fields):
    return pod("critical", priority=2_000_001_000, **fields)


def guaranteed(name, cpu):
    return pod(name, limits={"cpu": cpu, "memory": "1Mi"}, cpu=cpu, memory="1Mi")


def settled(*objects):
    world = unstarted(*objects)
    world.settle()
    return world


@pytest.mark.parametrize(
    ("fields", "node_os", "reason"),
    [
        (WINDOWS, "linux", "PodOSNotSupported"),
        (WINDOWS, "windows", None),
        (
            {"labels": {"kubernetes.io/os": "linux"}},
            "windows",
            "PodOSSelectorNodeLabelDoesNotMatch",
        ),
    ],
)
def test_the_operating_system_must_match(fields, node_os, reason):
    rejection = Bench(labels={"kubernetes.io/os": node_os}).rejection(pod("p", **fields))
    assert (rejection and rejection.reason) == reason


def test_a_pod_that_is_scheduled_onto_the_wrong_operating_system_is_an_error():
    (finding,) = settled(pool(), workload("Deployment", pod("iis", **WINDOWS))).findings()
    assert (finding.reason, finding.severity) == ("KubeletRejection", "error")
    assert "OS field doesn't match" in finding.message


def test_it_is_the_kubelet_and_not_the_binder_that_refuses_the_wrong_operating_system():
    world = settled(pool(), pod("iis", **WINDOWS))
    (pending,) = world.pending_pods()
    assert world.why_pending(pending).startswith("the kubelet of ")
    assert not any("DefaultBinder" in warning for warning in world.all_warnings())


@pytest.mark.parametrize(
    "command", ["drain win-0", "outage --each node", "capacity deploy/iis", "explain"]
)
def test_no_answer_counts_on_a_node_of_the_wrong_operating_system(command, tmp_path, capsys):
    large = {"cpu": 64, "memory": "64Gi"}
    windows = pool("win", labels={"kubernetes.io/os": "windows"}, capacity=large)
    pools = [pool(), windows] if command.startswith(("drain", "outage")) else [pool()]
    iis = workload("Deployment", pod("iis", cpu=1, **WINDOWS))
    (path := tmp_path / "cluster.yaml").write_text(yaml.dump_all([*pools, iis]))
    assert main([*command.split(), "-f", str(path)]) == 1
    assert "OS field doesn't match" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("cpu", "victims"),
    [
        ("400m", ["small"]),
        ("600m", ["large"]),
        ("1400m", ["large", "small"]),
        ("2000m", ["fixed"]),  # The others could not do it, and then need not.
        ("2300m", ["small", "fixed"]),
    ],
)
def test_a_critical_pod_takes_as_little_as_it_can_from_the_higher_classes(cpu, victims):
    others = pod("idle"), pod("large", cpu=1), pod("small", cpu="500m", priority=9)
    bench = Bench(*others, guaranteed("fixed", 2), kubelet={"kubeReserved": {"cpu": "500m"}})
    assert bench.preempted_for(critical(cpu=cpu)) == victims
    assert len(bench.kubelet.runs) == 4 - len(victims)


def test_a_best_effort_pod_gives_up_its_slot_first():
    bench = Bench(pod("busy", cpu=1), pod("idle"), kubelet={"maxPods": 2})
    assert bench.preempted_for(critical()) == ["idle"]


def test_nothing_is_preempted_in_vain():
    peer = pod("peer", cpu=3, priority=2_000_001_000)
    bench = Bench(peer, pod("small", cpu=1))
    assert bench.rejection(critical(cpu=2)).cause.endswith("[(res: cpu, q: 1000), ]")
    assert bench.rejection(critical(cpu=1, node_selector={"a": "b"})).reason == "NodeAffinity"
    assert len(bench.kubelet.runs) == 2


def test_in_a_replay_the_victim_is_replaced():
    agent = pod("agent", script={"arrival": "1m"}, cpu=2, node="general-0", **CRITICAL)
    outcome = replay(pool(), workload("Deployment", pod("web", cpu=3)), agent)
    assert [event for _, event, _ in told(outcome, "preempted", "rejected")] == ["preempted"]
    assert [each.name[:4] for each in outcome.pending] == ["web-"]


def test_without_time_a_new_critical_pod_preempts_and_a_running_one_is_doubted():
    node, agent = testing.node("n", cpu=4), pod("agent", cpu=2, node="n", **CRITICAL)
    web = pod("web", cpu=3, node="n")
    stated = settled(node, web, agent)
    assert len(stated.api.objects[POD]) == 2
    assert "its kubelet would have preempted default/web" in stated.all_warnings()[-1]

    web["metadata"]["uid"], web["status"] = "1", {"phase": "Running"}
    (preemption,) = settled(node, web, agent).journal.preemptions
    assert (preemption.victim, preemption.preemptor) == ("default/web", "default/agent")
