"""kube-scheduler's command line, as `bayplan run` takes it."""

import dataclasses
import json
import os
import re
import socket
import subprocess

import pytest
import yaml

from bayplan._live.flags import Flags
from tests.live.builders import node, pod
from tests.live.running import BAYPLAN, Running, configuration, node_of
from tools.controlplane import binary


def run(*flags):
    argv = [BAYPLAN, "run", "--secure-port=0", "--bind-address=127.0.0.1", *map(str, flags)]
    env = {"KUBECONFIG": "-", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    return subprocess.run(argv, capture_output=True, text=True, timeout=60, env=env)


def test_every_flag_of_kube_scheduler_is_known(kubernetes_binaries):
    usage = subprocess.check_output([binary("kube-scheduler"), "--help"], text=True)
    theirs = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)", usage, re.MULTILINE))
    ours = {field.name.replace("_", "-") for field in dataclasses.fields(Flags)}
    assert theirs - ours == {"help", "version"}
    assert re.fullmatch(r"\d+\.\d+\S*\n", run("--version").stdout)


def test_help_shows_long_flags_whole():
    assert "--pod-max-in-unschedulable-pods-duration DURATION" in run("--help").stdout


@pytest.mark.parametrize(
    ("profile", "election", "warning"),
    [
        ("default-scheduler", {}, None),
        ("default-scheduler", {"leaderElect": False}, "both will place the same pods"),
        ("default-scheduler", {"resourceName": "mine"}, "both will place the same pods"),
        ("mine", {}, "only one of the two will schedule"),
        ("mine", {"resourceName": "mine"}, None),
    ],
)
def test_taking_kube_schedulers_name_or_lease_alone_is_warned_of(
    tmp_path, profile, election, warning
):
    given = configuration(
        "file.conf", leaderElection=election, profiles=[{"schedulerName": profile}]
    )
    (tmp_path / "given").write_text(json.dumps(given))
    result = run(f"--config={tmp_path / 'given'}", f"--write-config-to={tmp_path / 'written'}")
    assert result.returncode == 0
    warnings = [line for line in result.stderr.splitlines() if line.startswith("W")]
    assert [warning in line for line in warnings] == ([True] if warning else [])


def test_the_log_opens_with_the_server_that_the_context_names(plane, tmp_path):
    document = json.loads(plane.kubeconfig("scheduler").read_text()) | {"current-context": ""}
    (tmp_path / "kubeconfig").write_text(json.dumps(document))
    argv = [BAYPLAN, "run", f"--kubeconfig={tmp_path / 'kubeconfig'}", "--context=local"]
    scheduler = Running(plane, argv).wait_for_log("connected to Kubernetes v1.34")
    assert scheduler.log.splitlines()[0].endswith(f"starting, with the API server {plane.url}")


def test_a_port_in_use_is_one_line_with_advice(plane):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run(f"--kubeconfig={plane.kubeconfig()}", f"--secure-port={port}")
    assert result.returncode == 2
    assert " ".join(result.stderr.split()) == (
        f"error: cannot listen on 127.0.0.1 port {port}: it is in use, perhaps by kube-scheduler; "
        "choose another with --secure-port"
    )


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--feature-gates=CompositePodGroup=true", "would change decisions"),
        ("--feature-gates=PodLevelResources", "write NAME=true or NAME=false"),
        ("--emulated-version=latest", "'latest' is not a version of Kubernetes"),
        ("--tls-sni-cert-key=a.crt,a.key", "not supported: one certificate"),
        ("--leader-elect-renew-deadline=20s", "leaseDuration must be longer"),
        ("--leader-elect-retry-period=soon", "soon"),
        ("--kubeconfig=missing", "kubeconfig missing: No such file"),
        ("--tls-cert-file=tls.crt", "give both --tls-cert-file and --tls-private-key-file"),
        ("--context=", "--context cannot be empty"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_reason(flag, cause):
    result = run(flag)
    assert result.returncode == 2
    assert cause in " ".join(result.stderr.split())


def test_flags_are_laid_over_the_file_and_those_without_effect_are_noted(tmp_path):
    given, written = tmp_path / "given.json", tmp_path / "written.yaml"
    given.write_text(json.dumps(configuration("file.conf", qps=7, parallelism=4)))
    result = run(
        *(f"--config={given}", f"--write-config-to={written}", "--kube-api-qps", "99"),
        *("--leader-elect", "--leader-elect-lease-duration=1m", "--profiling=false"),
        "--feature-gates=PodLevelResources=true,SchedulerQueueingHints=false",
    )
    assert result.returncode == 0, result.stderr
    document = yaml.safe_load(written.read_text())
    assert document["clientConnection"]["qps"] == 7
    election = document["leaderElection"]
    assert (election["leaderElect"], election["leaseDuration"]) == (True, "60s")
    noted = re.findall(r"\] (.*?) ha(?:s|ve) no effect", result.stderr)
    assert noted == [
        "--profiling",
        "--kube-api-qps and --kube-api-burst",
        "the feature gate SchedulerQueueingHints",
        "parallelism",
    ]


def test_json_logs_show_each_plugins_scores_and_no_secret(plane, launch):
    plane.apply([node("a"), node("b", cpu=8), pod("web")])
    scheduler = launch("-v", "10", "--logging-format=json", until="bound default/web to b")
    scheduler.get("/configz", plane.tokens["admin"])
    assert scheduler.stop() == 0
    scores = [
        entry["msg"] for entry in map(json.loads, scheduler.log.splitlines()) if entry["v"] == 10
    ]
    assert [
        re.search(r"on (\w):.* NodeResourcesFit=(\d+)", s).groups() for s in sorted(scores)
    ] == [
        ("a", "87"),
        ("b", "93"),
    ]
    assert not any(token in scheduler.log for token in plane.tokens.values())


def test_a_policy_comes_from_a_config_map(plane, launch):
    policy = {"kind": "Policy", "apiVersion": "v1", "priorities": [
        {"name": "MostRequestedPriority", "weight": 1}
    ]}  # fmt: skip
    metadata = {"name": "kube-scheduler", "namespace": "kube-system"}
    config_map = {
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"policy.cfg": json.dumps(policy)},
    }
    plane.apply([config_map, node("small", cpu=2), node("large", cpu=8), pod("web")])
    launch("--policy-configmap=kube-scheduler")
    assert node_of(plane, "web") == "small"
    missing = run(f"--kubeconfig={plane.kubeconfig()}", "--policy-configmap=absent")
    assert (missing.returncode, "kube-system/absent" in missing.stderr) == (2, True)


def test_a_missing_permission_is_named_and_the_replica_is_not_ready(plane):
    scheduler = Running(plane, [BAYPLAN, "run"], configuration(plane.kubeconfig("observer")))
    scheduler.wait_for_log("missing permission to list replicasets.apps")
    scheduler.wait_for_log("serving HTTPS")
    assert (scheduler.get("/livez")[0], scheduler.get("/readyz")[0]) == (200, 500)
    assert scheduler.stop() == 0
