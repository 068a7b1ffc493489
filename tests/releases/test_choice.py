"""Which release is used, how an answer says so, and what a configuration means in each."""

import json
import re

import pytest

from bayplan import InputError, Plugin, Simulation
from bayplan._release import FEATURES, VERSIONS, Emulation, Release
from bayplan._release.table import BEHAVIOURS, GATES
from bayplan.testing import node, pod, profile
from tests import manual
from tests.questions.builders import dumped


def on_kubelet(name, version):
    made = node(name, taints=["a=b:NoSchedule"])
    made["status"]["nodeInfo"] = {"kubeletVersion": version}
    return made


def marker(version):
    status = {"listed": ["pods", "nodes"], "version": version}
    return {"apiVersion": "bayplan/v1", "kind": "Snapshot", "status": status}


def enabling(name):
    return profile(plugins={"multiPoint": {"enabled": [{"name": name}]}})


OLD = [on_kubelet("a", "v1.9.11"), on_kubelet("b", "v1.33.4-eks-abc"), on_kubelet("c", "v1.31.0")]


@pytest.mark.parametrize(
    ("flags", "objects", "version", "source"),
    [
        ("", [node("n", taints=["a=b:NoSchedule"])], "1.34", "default"),
        ("", [on_kubelet("n", "fake")], "1.34", "default"),
        ("", OLD, "1.33", "kubelets"),
        ("", [*map(dumped, OLD), on_kubelet("planned", "v1.36.0")], "1.33", "kubelets"),
        ("", [*OLD, marker("")], "1.33", "kubelets"),
        ("", [*OLD, marker("v1.35.1+k3s1")], "1.35", "snapshot"),
        ("--emulated-version 1.32", [*OLD, marker("v1.35.1")], "1.32", "requested"),
        ("--emulated-version kube=1.36", OLD, "1.36", "requested"),
    ],
)
def test_the_release_is_found_and_decides(ask, flags, objects, version, source):
    answer = ask(f"simulate {flags}", objects, pod("p")).json
    assert (answer["kubernetes"]["version"], answer["kubernetes"]["source"]) == (version, source)
    assert ("untolerated taint {a: b}" in answer["pods"][0]["message"]) == (version < "1.34")
    assert not [each for each in answer["warnings"] if "knows only" in each]


def test_the_server_goes_before_a_snapshot():
    assert Emulation().choose("v1.32.1", "v1.35.0", ["v1.31.0"]).release.version == "1.32"


@pytest.mark.parametrize(
    ("given", "nearest"), [("v1.9.3", "1.31"), ("v1.100.0", "1.37"), ("v2.0.0", "1.37")]
)
def test_outside_the_range_the_nearest_is_used_with_a_warning(ask, given, nearest):
    reply = ask("simulate", on_kubelet("n", given))
    assert reply.json["kubernetes"]["version"] == nearest
    assert f"runs {given}, but bayplan knows only" in reply.json["warnings"][0]
    assert f"decides as {nearest} does" in reply.err


@pytest.mark.parametrize(
    "command",
    ["simulate", "explain", "check", "drain b", "capacity p", "compare Coscheduling", "replay"],
)
def test_every_answer_states_the_release(ask, command):
    assert ask(command, OLD, pod("p")).json["kubernetes"]["version"] == "1.33"
    for output in ("text", "markdown", "html", *["junit"] * (command == "check")):
        said = " ".join(ask(f"{command} -o {output}", OLD, pod("p")).out.split())
        assert "Kubernetes 1.33: the newest kubelet runs v1.33.4-eks-abc" in said


def test_a_snapshot_keeps_what_shows_the_release(bayplan, saved, tmp_path):
    for objects, version in ((OLD, "1.33"), ([*OLD, marker("v1.36.0")], "1.36")):
        (path := tmp_path / "snapshot.json").write_text(
            bayplan("snapshot", "-f", saved(objects)).out
        )
        assert Simulation(path).release.version == version


def test_gates_are_checked_against_the_release_that_is_found(ask):
    flag = "simulate --feature-gates TaintTolerationComparisonOperators=true,PodLevelResources=true"
    stated = ask(flag, on_kubelet("n", "v1.35.0")).json["kubernetes"]
    assert stated["featureGates"] == {"TaintTolerationComparisonOperators": True}
    refused = ask(flag, node("n"))
    assert refused.status == 2
    assert "cannot turn on the feature gate TaintTolerationComparisonOperators" in refused.err


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--emulated-version latest", "'latest' is not a version of Kubernetes"),
        ("--emulated-version=", "is not a version of Kubernetes"),
        ("--feature-gates GangScheduling=true", "does not implement the feature gate GangSched"),
        ("--feature-gates PodLevelResource=true", "did you mean PodLevelResources?"),
        ("--feature-gates SidecarHostPorts=false", "does not implement the feature gate Sidecar"),
        ("--feature-gates PodLevelResources", "write NAME=true or NAME=false"),
        ("--feature-gates DynamicResourceAllocation=false", "cannot turn off the feature gate"),
    ],
)
def test_bad_flags_are_named(ask, bayplan, flags, error):
    for reply in (ask(f"simulate {flags}", node("n")), bayplan("config", *flags.split())):
        assert (reply.status, reply.out) == (2, "") and error in reply.err


@pytest.mark.parametrize(
    "arguments", [{"emulated_version": 1.30}, {"feature_gates": {"PodLevelResources": "false"}}]
)
def test_a_simulation_refuses_arguments_of_the_wrong_type(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        Simulation(**arguments)


def test_a_plugin_asks_its_release_and_an_unknown_name_is_an_error():
    class Asking(Plugin):
        def __init__(self):
            self.names_taints = not self.handle.release.has("UnnamedTaintMessage")

        def score(self, cycle, nodes):
            return 0

    sim = Simulation(OLD, plugins=[Asking])
    assert sim.plugin(Asking).names_taints
    with pytest.raises(ValueError, match="did you mean UnnamedTaintMessage"):
        sim.release.has("UnnamedTaintMessages")


def test_a_configuration_is_judged_by_the_release_that_is_found():
    newer, older = enabling("NodeDeclaredFeatures"), enabling("EBSLimits")
    assert Simulation(on_kubelet("n", "v1.36.0"), config=newer).result().warnings == ()
    with pytest.raises(InputError, match=r"Kubernetes 1\.34 has no plugin NodeDeclaredFeatures"):
        Simulation(node("n"), config=newer)
    (warning,) = Simulation(on_kubelet("n", "v1.31.0"), config=older).result().warnings
    assert "EBSLimits does not run" in warning
    with pytest.raises(InputError, match="EBSLimits was removed"):
        Simulation(on_kubelet("n", "v1.32.0"), config=older)


def test_config_prints_each_releases_plugins(bayplan):
    def filters(version):
        printed = json.loads(bayplan("config", "--emulated-version", version, "-o", "json").out)
        return [each["name"] for each in printed["profiles"][0]["plugins"]["filter"]["enabled"]]

    last = [filters(each)[-1] for each in ("1.33", "1.35", "1.36")]
    assert last == ["InterPodAffinity", "DynamicResources", "NodeDeclaredFeatures"]
    assert (filters("1.36")[0], filters("1.37")[0]) == ("NodeUnschedulable", "NodeName")


def test_the_manual_has_every_row_of_the_table():
    page = manual.read("versions.md")
    rows = dict(re.findall(r"^\| `([A-Z]\w+)` \| ([^|]+) \|", page, re.MULTILINE))
    assert rows.keys() <= FEATURES.keys()
    assert rows.keys() >= BEHAVIOURS.keys() | {name for name in GATES if name[:3] != "DRA"}
    for name, said in rows.items():
        having = [each for each in VERSIONS if Release(each).has(name)]
        bounds = re.findall(r"1\.\d+", said)
        first = VERSIONS[0] if said.startswith("up to") else bounds and bounds[0]
        last = VERSIONS[-1] if name in GATES or said.endswith(" on") else bounds[-1]
        assert having[:1] + having[-1:] == ([first, last] if bounds else []), name
