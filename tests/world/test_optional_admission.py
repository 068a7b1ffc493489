"""The real API server is the reference for what the optional admission plugins do."""

import json

import pytest

from bayplan import InputError, Simulation
from bayplan._cli import main
from bayplan._objects import POD
from tests.manifests.builders import container, dumped, node, obj, owned_by, pod, spec, workload
from tests.worlds import world_of
from tools.controlplane import ApiError, ControlPlane

PLUGINS = ("ExtendedResourceToleration", "PodNodeSelector", "PodTolerationRestriction")
GPU = {"containers": [container(limits={"example.com/gpu": 1})]}
TOLERATES_GPU = {"key": "example.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
TEAM = {"key": "team", "operator": "Equal", "value": "a", "effect": "NoSchedule"}
ALLOWED = [TEAM, {"operator": "Exists", "effect": "NoExecute"}, TOLERATES_GPU]
NAMESPACES = {
    "plain": {},
    "selecting": {"node-selector": "team=a, disk = ssd"},
    "tolerating": {"defaultTolerations": json.dumps([TEAM, ALLOWED[1]])},
    "restricting": {"tolerationsWhitelist": json.dumps(ALLOWED)},
}
SPECS = [
    {},
    GPU,
    {"containers": [container()]},
    GPU | {"tolerations": [TOLERATES_GPU]},
    {"containers": [container()], "initContainers": [container("a", limits={"a.io/b": 1})]},
    {"nodeSelector": {"team": "a", "zone": "b"}},
    {"nodeSelector": {"team": "b"}},
    GPU | {"tolerations": [TEAM]},
    GPU | {"tolerations": [TEAM | {"value": "b"}]},
]


def namespace(name):
    annotations = {f"scheduler.alpha.kubernetes.io/{k}": v for k, v in NAMESPACES[name].items()}
    return obj("Namespace", name, {"annotations": annotations})


@pytest.fixture(scope="module")
def server(kubernetes_binaries):
    with ControlPlane([f"--enable-admission-plugins={','.join(PLUGINS)}"]) as plane:
        plane.apply(list(map(namespace, NAMESPACES)))
        yield plane


def outcome(created):
    return created and (dict(created.spec.node_selector), set(created.spec.tolerations))


def theirs(plane, manifest):
    path = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods?dryRun=All"
    try:
        return outcome(POD.convert(plane.call("POST", path, manifest)))
    except ApiError as error:
        assert "conflict" in str(error), error
        return None


def ours(manifest, *objects, **options):
    world = world_of(*map(namespace, NAMESPACES), *objects, manifest, **options)
    return outcome(world.api.find(POD, "p", manifest["metadata"]["namespace"]))


@pytest.mark.parametrize("told_by", ["a flag", "a dump", "a snapshot"])
def test_pods_are_changed_and_refused_as_on_the_api_server(server, told_by, tmp_path, capsys):
    objects, options = [], {"admission_plugins": PLUGINS}
    if told_by != "a flag":
        sized = {"containers": [container(limits={"example.com/gpu": 1, "cpu": 1})]}
        sign = pod("sign", {"namespace": "selecting"}, **sized)
        objects, options = [server.call("POST", "/api/v1/namespaces/selecting/pods", sign)], {}
        server.kubectl("delete", "pod", "sign", "-n", "selecting")
    if told_by == "a snapshot":
        (path := tmp_path / "dump.json").write_text(json.dumps(objects[0]))
        main(["snapshot", "-f", str(path)])
        path.write_text(capsys.readouterr().out)
        objects = [path]
    manifests = [pod("p", {"namespace": name}, **each) for name in NAMESPACES for each in SPECS]
    expected = [theirs(server, each) for each in manifests]
    assert [ours(each, *objects, **options) for each in manifests] == expected
    assert 3 < expected.count(None) < len(expected) / 2


def test_the_pods_of_a_default_api_server_give_no_plugin_away(plane):
    plane.apply(list(map(namespace, NAMESPACES)))
    (own,) = plane.apply(pod("own", **GPU, tolerations=[TOLERATES_GPU]))
    for name in NAMESPACES:
        manifest = pod("p", {"namespace": name}, **GPU)
        assert ours(manifest, own) == theirs(plane, manifest)


def running(name, day, *tolerations):
    default = {"key": "node.kubernetes.io/unreachable", "operator": "Exists"}
    meta = owned_by("ReplicaSet", "rs") | {"creationTimestamp": f"2026-01-0{day}T00:00:00Z"}
    stored = [container(requests={"example.com/gpu": 1})]
    return dumped(pod(name, meta, containers=stored, tolerations=[default, *tolerations]))


@pytest.mark.parametrize(
    ("dump", "is_enabled"),
    [
        ([running("a", 1), running("b", 2, TOLERATES_GPU)], True),
        ([running("a", 2), running("b", 1, TOLERATES_GPU)], False),
        (
            [
                running("a", 1, TOLERATES_GPU),
                dumped(workload("ReplicaSet", "rs", spec(tolerations=[TOLERATES_GPU]))),
            ],
            False,
        ),
    ],
)
def test_the_newest_pod_decides_unless_its_template_explains_it(dump, is_enabled):
    _, tolerations = ours(pod("p", {"namespace": "plain"}, **GPU), *dump)
    assert any(each.key == "example.com/gpu" for each in tolerations) == is_enabled


def test_an_annotation_that_no_pod_speaks_for_is_a_doubt():
    world = world_of(namespace("selecting"), pod("p", {"namespace": "selecting"}))
    (finding,) = world.findings()
    assert (finding.reason, finding.object) == ("PartialInput", "selecting/p")
    assert finding.message.endswith("--enable-admission-plugins PodNodeSelector")


def test_the_flag_and_the_argument(tmp_path, capsys):
    tainted = node("a", taints=[{"key": "example.com/gpu", "effect": "NoSchedule"}])
    tainted["status"]["allocatable"]["example.com/gpu"] = "1"
    objects = [tainted, pod(**GPU)]
    assert not Simulation(objects).run().fits
    assert Simulation(objects, admission_plugins=PLUGINS[:1]).run().fits
    with pytest.raises(InputError, match="must be a list"):
        Simulation(admission_plugins=PLUGINS[0])
    (path := tmp_path / "input.json").write_text("\n".join(map(json.dumps, objects)))
    command = ["simulate", "-f", str(path), "--enable-admission-plugins"]
    assert main([*command, ",".join(PLUGINS)]) == 0
    assert main([*command, "AlwaysDeny"]) == 2
    assert "'AlwaysDeny' cannot be enabled" in capsys.readouterr().err
