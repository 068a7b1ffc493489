"""Pod Security, a changed template, an invalid manifest or a partial dump decides a verdict."""

import json
from copy import deepcopy

import pytest

from bayplan._cli import main
from bayplan._objects import merge_patch
from tests.manifests.builders import (
    REQUIRED,
    autoscaler,
    container,
    dumped,
    node,
    obj,
    owned_by,
    pod,
    workload,
    y,
)

SECURE = y("""
    {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, runAsNonRoot: true,
     seccompProfile: {type: RuntimeDefault}}""")
APART = {"topologyKey": "host", "labelSelector": {"matchLabels": {"app": "web"}}}
SOURCES = ["dump", "snapshot"]
RECORD = {"apiVersion": "bayplan/v1", "kind": "Snapshot"}


def pods(*more, affinity=None, **fields):
    return {"containers": [container() | fields, *more], "affinity": affinity}


def cluster(template, level="privileged", running=None):
    """A Deployment with one pod, on the first of two nodes."""
    labels = {"app": "web", "pod-template-hash": "abc"}
    meta = owned_by("ReplicaSet", "web-abc") | {"labels": labels}
    return [
        dumped(
            obj("Namespace", "default", {"labels": {"pod-security.kubernetes.io/enforce": level}})
        ),
        *(dumped(node(name, {"labels": {"host": name}})) for name in "ab"),
        dumped(workload(pods=template, replicas=1)),
        dumped(workload("ReplicaSet", "web-abc", template, owned_by("Deployment", "web"))),
        dumped(pod("web-abc-0", meta, **running or template, nodeName="a"), phase="Running"),
    ]


def as_the_first_release_wrote(value):
    if isinstance(value, list):
        return list(map(as_the_first_release_wrote, value))
    if not isinstance(value, dict):
        return value
    newer = ("securityContext", "templateHashes", "conditions", "expectedPods")
    return {k: as_the_first_release_wrote(v) for k, v in value.items() if k not in newer}


@pytest.fixture
def ask(tmp_path, capsys):
    def run(command, source, objects, *manifests):
        (given := tmp_path / "cluster.json").write_text("\n".join(map(json.dumps, objects)))
        if source != "dump":
            assert main(["snapshot", "-f", str(given)]) == 0
            given.write_text(text := capsys.readouterr().out)
        if source == "old snapshot":
            items = map(json.dumps, as_the_first_release_wrote(json.loads(text)["items"]))
            given.write_text(text.partition("\n")[0] + "\n" + ",\n".join(items) + "\n]}\n")
        (release := tmp_path / "release.json").write_text("\n".join(map(json.dumps, manifests)))
        files = ["-f", str(given), *["-f", str(release)] * bool(manifests)]
        status = main([*command.split(), *files, "-o", "json"])
        return status, json.loads(capsys.readouterr().out)

    return run


def reasons(answer):
    return [(each["reason"], each["object"]) for each in answer["findings"]]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("command", ["drain a", "simulate --scale deploy/web=2"])
@pytest.mark.parametrize(
    ("level", "template", "running", "is_refused"),
    [
        ("restricted", pods(), None, True),
        ("baseline", pods(), None, False),
        ("baseline", pods(securityContext={"privileged": True}), None, True),
        ("baseline", pods() | {"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}, None, True),
        ("baseline", pods() | {"hostPID": True}, None, True),
        ("restricted", pods(securityContext=SECURE), None, False),
        (
            "restricted",
            pods(securityContext=SECURE) | {"volumes": [{"name": "v", "nfs": {}}]},
            None,
            True,
        ),
        # What webhooks did to the running pod, they do to a new one.
        ("restricted", pods(), pods(securityContext=SECURE), False),
        (
            "restricted",
            pods(securityContext=SECURE),
            pods(container("proxy"), securityContext=SECURE),
            True,
        ),
        (
            "restricted",
            pods(securityContext=SECURE),
            pods(container("proxy") | {"securityContext": SECURE}, securityContext=SECURE),
            False,
        ),
    ],
)
def test_a_new_pod_passes_todays_pod_security(
    ask, source, command, level, template, running, is_refused
):
    status, answer = ask(command, source, cluster(template, level, running))
    assert (status, "violates PodSecurity" in json.dumps(answer)) == (is_refused, is_refused)
    assert "securityContext, as older" not in json.dumps(answer)


@pytest.mark.parametrize("source", SOURCES)
def test_a_release_that_drops_its_security_context_stalls(ask, source):
    objects = cluster(pods(securityContext=SECURE), "restricted")
    status, answer = ask("check", source, objects, workload(pods=pods(), replicas=1))
    assert (status, reasons(answer)) == (1, [("RolloutStalled", "default/deploy/web")])
    assert "violates PodSecurity" in answer["findings"][0]["message"]


def test_a_pod_that_was_made_from_a_manifest_is_replaced_with_its_security_context(ask):
    objects = cluster(pods(), "restricted")[:3]
    release = workload(pods=pods(securityContext=SECURE), replicas=2)
    status, answer = ask("drain a", "dump", objects, release)
    assert (status, "PodSecurity" in json.dumps(answer)) == (0, False)


@pytest.mark.parametrize("command", ["drain a", "simulate --scale deploy/web=2"])
def test_an_older_snapshot_is_doubted_only_where_pod_security_is_enforced(ask, command):
    for level, is_doubted in (("restricted", True), ("privileged", False)):
        status, answer = ask(command, "old snapshot", cluster(pods(), level))
        assert (status, "lacks its securityContext" in json.dumps(answer)) == (0, is_doubted)
    on_host = pods(ports=[{"containerPort": 80, "hostPort": 80}])
    assert ask(command, "old snapshot", cluster(on_host, "restricted"))[0] == 1


@pytest.mark.parametrize("source", [*SOURCES, "old snapshot"])
def test_a_budget_that_the_cluster_could_not_compute_blocks(ask, source):
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    budget = obj("PodDisruptionBudget", "web", {"generation": 1}, spec=spec)
    failed = dumped(budget, expectedPods=0, conditions=[{"reason": "SyncFailed"}])
    status, answer = ask("drain a", source, [*cluster(pods()), failed])
    assert (status, [each["reason"] for each in answer["blockers"]]) == (1, ["Budget"])


def crowded(**fields):
    """A new pod of this template has no node while the old one runs."""
    template = pods(affinity={"podAntiAffinity": {REQUIRED: [APART]}}, **fields)
    return template | {"nodeSelector": {"host": "a"}}


@pytest.mark.parametrize("source", SOURCES)
def test_any_change_of_the_template_starts_a_rollout(ask, source):
    objects, same = cluster(crowded(args=["-v"])), workload(pods=crowded(args=["-v"]), replicas=1)
    assert reasons(ask("simulate", source, objects, same)[1]) == []
    annotated = {"spec": {"template": {"metadata": {"annotations": {"checksum": "1"}}}}}
    for changed in (
        workload(pods=crowded(args=["-vv"])),
        workload(pods=crowded(args=["-v"], env=[{"name": "A"}])),
        merge_patch(same, annotated),
    ):
        answer = ask("simulate", source, objects, changed)[1]
        assert reasons(answer) == [("RolloutStalled", "default/deploy/web")]


def test_a_template_that_the_input_lacks_is_doubted_only_if_it_seems_unchanged(ask):
    objects = cluster(crowded())
    only_pods = [each for each in objects if each["kind"] not in ("Deployment", "ReplicaSet")]
    for source, given in (("old snapshot", objects), ("dump", only_pods)):
        for change, reason in (
            ({"args": ["-v"]}, "PartialInput"),
            ({"image": "b"}, "RolloutStalled"),
        ):
            answer = ask("simulate", source, given, workload(pods=crowded(**change)))[1]
            assert reasons(answer) == [(reason, "default/deploy/web")]
    assert reasons(ask("simulate", "old snapshot", objects)[1]) == []


@pytest.mark.parametrize(
    "fault", [pods(imagePullPolicy="always"), pods() | {"nodeselector": {"host": "a"}}]
)
def test_an_invalid_manifest_is_placed_but_fails_the_gate(ask, fault):
    manifests = workload(name="new", pods=fault), pod("a", **fault), pod("b", **fault)
    status, answer = ask("simulate", "dump", cluster(fault), *manifests)
    assert (status, answer["summary"]["scheduled"], len(answer["warnings"])) == (0, 3, 2)
    names = ["default/a", "default/b", "default/deploy/new"]
    assert sorted(reasons(answer)) == [("Invalid", name) for name in names]
    assert ask("check", "dump", cluster(fault), *manifests)[0] == 1


def test_partial_input_is_a_finding(ask):
    whole, partial = cluster(pods()), [("PartialInput", "the input")]
    assert reasons(ask("simulate", "dump", whole)[1]) == []
    stored = deepcopy(whole)
    stored[-1]["metadata"]["resourceVersion"] = "1"
    page = {"kind": "List", "metadata": {"continue": "more"}, "items": whole}
    for objects in (stored, whole[:3], [page]):
        assert reasons(ask("simulate", "dump", objects)[1]) == partial
    record = RECORD | {"status": {"listed": [], "unread": {"resourcequotas": "forbidden"}}}
    findings = ask("simulate", "dump", [*whole, record])[1]["findings"]
    assert any("resourcequotas could not be read (forbidden)" in f["message"] for f in findings)


def test_autoscalers_that_were_not_read_matter_only_to_a_new_count(ask):
    objects = [*cluster(pods()), RECORD | {"status": {"listed": []}}]
    for replicas in (1, 2):
        answer = ask("simulate", "dump", objects, workload(pods=pods(), replicas=replicas))[1]
        assert ("horizontalpodautoscalers" in json.dumps(answer)) == (replicas == 2)


def test_a_live_autoscaler_is_read_and_kept(plane, tmp_path, capsys):
    bounds = merge_patch(autoscaler(4), {"spec": {"scaleTargetRef": {"apiVersion": "apps/v1"}}})
    plane.apply([node("a"), workload(replicas=1), bounds])
    (release := tmp_path / "release.json").write_text(json.dumps(workload(replicas=2)))
    live = ["--kubeconfig", str(plane.kubeconfig())]
    assert main(["snapshot", *live]) == 0
    (saved := tmp_path / "snapshot.json").write_text(capsys.readouterr().out)
    for source in (live, ["-f", str(saved)]):
        assert main(["simulate", *source, "-f", str(release), "-o", "json"]) == 0
        assert json.loads(capsys.readouterr().out)["summary"]["scheduled"] == 4
