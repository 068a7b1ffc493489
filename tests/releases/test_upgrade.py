"""`bayplan compare --versions`."""

import pytest

from bayplan.testing import node, pod, profile
from tests.questions.builders import deployment, running, workload


def with_sidecar_port(made):
    spec = made["spec"].get("template", made)["spec"]
    port = {"containerPort": 80, "hostPort": 80}
    spec["initContainers"] = [
        {"name": "proxy", "image": "proxy", "restartPolicy": "Always", "ports": [port]}
    ]
    return made


WEB = [node("n"), with_sidecar_port(deployment("web", 3)), pod("never", cpu=99)]


def test_it_names_who_stops_fitting_and_what_differs(ask):
    reply = ask("compare --versions 1.33,1.34", WEB)
    (step,) = reply.json["steps"]
    (change,) = step["workloads"]
    assert "didn't have free ports" in change.pop("message")
    assert change == {"name": "default/deploy/web", "unplacedBefore": 0, "unplacedAfter": 2}
    assert [(each["plugin"], each["change"]) for each in step["plugins"]] == [
        ("DynamicResources", "added")
    ]
    names = {each["name"]: each["on"] for each in step["behaviours"]}
    assert names["SidecarHostPorts"] and "BalanceSkipsBestEffort" not in names
    placed = {each["name"]: each["result"]["scheduled"] for each in reply.json["variants"]}
    assert (reply.status, placed) == (1, {"1.33": 3, "1.34": 1})


@pytest.mark.parametrize("output", ["text", "markdown", "html"])
def test_each_step_has_its_verdict(ask, output):
    said = ask(f"compare --versions 1.33,1.36,1.32 -o {output}", WEB).out
    assert "1.33 to 1.36: 2 pods would stop fitting, and 0 would start." in said
    assert "1.36 to 1.32: 0 pods would stop fitting, and 2 would start." in said
    assert "default/deploy/web: 2 pods without a node, instead of 0" in said


def test_running_pods_are_judged_with_reschedule(ask):
    cluster = [node("n"), *(with_sidecar_port(running(f"web-{n}", "n")) for n in range(2))]
    assert ask("compare --versions 1.33,1.34", cluster).status == 0
    (step,) = ask("compare --versions 1.33,1.34 --reschedule", cluster).json["steps"]
    assert [each["unplacedAfter"] for each in step["workloads"]] == [1]


def test_pods_that_admission_starts_to_refuse_count(ask):
    large = workload("Deployment", "web", 2)
    large["spec"]["template"]["spec"]["resources"] = {"requests": {"cpu": "1"}}
    spec = {"hard": {"requests.memory": "1Ti", "requests.cpu": "1"}}
    large["spec"]["template"]["spec"]["containers"][0]["resources"] = {
        "requests": {"cpu": "100m", "memory": "1Mi"}
    }
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec}
    (step,) = ask("compare --versions 1.33,1.34", node("n"), large, quota).json["steps"]
    (change,) = step["workloads"]
    assert change["unplacedAfter"] == 1 and "quota" in change["message"].lower()


def test_changed_points_and_order_are_reported(ask):
    steps = ask("compare --versions 1.34,1.35,1.37", node("n"), pod("p")).json["steps"]
    first, second = ({each["plugin"]: each["detail"] for each in s["plugins"]} for s in steps)
    assert list(first) == ["DynamicResources"] and "score (weight 2)" in first["DynamicResources"]
    assert second == {
        "NodeName": "now runs before NodeUnschedulable at filter",
        "NodeDeclaredFeatures": "preFilter, filter",
    }


def test_a_refused_configuration_is_an_answer(ask, saved):
    config = saved(profile(plugins={"filter": {"enabled": [{"name": "EBSLimits"}]}}))
    command = f"compare --config {config} --versions"
    reply = ask(f"{command} 1.31,1.32", node("n"), pod("p"))
    (refusal,) = reply.json["refusals"]
    assert (reply.status, refusal["version"]) == (1, "1.32")
    assert "EBSLimits was removed" in refusal["message"]
    assert "1.32 refuses the configuration" in ask(f"{command} 1.31,1.32 -o text", node("n")).out
    assert ask(f"{command} 1.32,1.33", node("n")).status == 2


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("1.34", "two or more different releases"),
        ("1.34,v1.34.3", "two or more different releases"),
        ("1.37,1.38", "knows only Kubernetes 1.31 to 1.37"),
        ("1.34,next", "'next' is not a version"),
        ("1.34,1.35 Coscheduling", "does not work with variants"),
        ("1.34,1.35 --emulated-version 1.34", "does not work with variants"),
    ],
)
def test_bad_versions_are_refused(ask, flags, error):
    reply = ask(f"compare --versions {flags}", node("n"))
    assert reply.status == 2 and error in reply.err
