"""docs/operations.md: its commands run, and the routes and metrics that it lists are served."""

import re
import shlex

import yaml

from tests import manual
from tests.live.builders import node, pod
from tests.live.running import BAYPLAN, Running, node_of, refused
from tests.manual import ROOT
from tools.waiting import wait_for

PAGE = manual.read("operations.md")

# Dashboards, alerts and probes depend on these. Add to them, but never remove or rename one.
ROUTES = ["/livez", "/healthz", "/readyz", "/metrics", "/configz"]
METRICS = {
    "scheduler_schedule_attempts_total": {"profile", "result"},
    "scheduler_scheduling_attempt_duration_seconds": {"profile", "result"},
    "scheduler_pending_pods": {"queue"},
    "scheduler_queue_incoming_pods_total": {"queue", "event"},
    "scheduler_pod_scheduling_sli_duration_seconds": {"attempts"},
    "scheduler_pod_scheduling_attempts": set(),
    "scheduler_scheduling_algorithm_duration_seconds": set(),
    "scheduler_preemption_attempts_total": set(),
    "scheduler_preemption_victims": set(),
    "scheduler_framework_extension_point_duration_seconds": {
        "profile",
        "extension_point",
        "status",
    },
    "scheduler_plugin_execution_duration_seconds": {"plugin", "extension_point"},
    "scheduler_permit_wait_duration_seconds": {"result"},
    "scheduler_unschedulable_pods": {"plugin", "profile"},
    "scheduler_cache_size": {"type"},
    "bayplan_binds_in_flight": set(),
    "bayplan_status_backlog": set(),
    "bayplan_event_backlog": set(),
    "bayplan_events_dropped_total": set(),
    "leader_election_master_status": {"name"},
    "rest_client_requests_total": {"code", "host", "method"},
}
WAITS_AT_PERMIT = """
import bayplan

class Hold(bayplan.Plugin):
    def permit(self, cycle, node):
        return bayplan.Wait(0.01) if cycle.pod.name == "held" else None
"""


def commands(heading, program):
    """The arguments of each command for that program in that section's shell blocks."""
    blocks = "".join(manual.blocks("operations.md", "sh", heading)).replace("\\\n", "")
    lines = [shlex.split(line, comments=True) for line in blocks.splitlines()]
    return [words[1:] for words in lines if words[0] == program]


def test_every_released_route_and_metric_is_served(plane, launch, tmp_path):
    (tmp_path / "hold.py").write_text(WAITS_AT_PERMIT)
    plane.apply([node("a"), pod("web"), pod("big", cpu=9), pod("held")])
    scheduler = launch(f"--plugin={tmp_path / 'hold.py'}", until="bound default/web")
    refused(plane, "big")
    refused(plane, "held")
    assert {scheduler.get(route, plane.tokens["admin"])[0] for route in ROUTES} == {200}

    def served():
        return {
            name + "_total" * (family.type == "counter"): family.samples[0].labels.keys() - {"le"}
            for name, family in scheduler.families().items()
            if family.samples
        }

    wait_for(lambda: served().keys() >= METRICS.keys())  # the timings sample one cycle in ten
    metrics = served()
    assert {name: metrics[name] for name in metrics if not name.startswith("process_")} == METRICS
    assert "process_resident_memory_bytes" in metrics


def test_the_page_lists_those_routes_and_metrics():
    rows = [re.split(r" \|", row)[:2] for row in re.findall(r"^\| (`.*)", PAGE, re.MULTILINE)]
    listed = {
        name: set(re.findall(r"`(.*?)`", labels))
        for names, labels in rows
        for name in re.findall(r"`(/\w+|[a-z]+_\w+)`", names)
    }
    assert [name for name in listed if name.startswith("/")] == ROUTES
    assert {name: listed[name] for name in listed if name not in ROUTES} == METRICS


def test_trying_it_from_a_clone(plane, monkeypatch):
    monkeypatch.chdir(ROOT)
    plane.apply(node("a"))
    (run,) = commands("Try it", "bayplan")
    scheduler = Running(plane, [BAYPLAN, *run], env={"KUBECONFIG": str(plane.kubeconfig())})
    create, describe = commands("Try it", "kubectl")
    plane.kubectl(*create)
    wait_for(lambda: re.search("Scheduled .* bayplan +Successfully", plane.kubectl(*describe)))
    assert scheduler.stop() == 0


def test_installing_scraping_and_removing(plane, monkeypatch):
    monkeypatch.chdir(ROOT)
    apply, delete = commands("Run beside the default scheduler", "kubectl")
    plane.kubectl(*apply)
    assert plane.get("Deployment", "bayplan", "bayplan")
    plane.kubectl(*delete, "--wait=false")  # no controller is there to empty the namespace
    assert not plane.get("Deployment", "bayplan", "bayplan")

    plane.kubectl("create", "namespace", "monitoring")
    plane.kubectl("create", "serviceaccount", "prometheus", "--namespace=monitoring")
    token = plane.kubectl("create", "token", "prometheus", "--namespace=monitoring").strip()
    for command in commands("Probes and metrics", "kubectl"):
        plane.kubectl(*command)
    scheduler = Running(plane, [BAYPLAN, "run", f"--kubeconfig={plane.kubeconfig('scheduler')}"])
    wait_for(lambda: scheduler.get("/metrics", token)[0] == 200)
    assert scheduler.get("/metrics")[0] == 403


def test_the_static_pods_command(plane):
    container = yaml.safe_load(manual.block("operations.md", "yaml"))
    ours = str(plane.kubeconfig("scheduler"))
    program, *flags = [
        w.replace("/etc/kubernetes/scheduler.conf", ours) for w in container["command"]
    ]
    assert program == "bayplan"
    plane.apply([node("a"), pod("web")])
    Running(plane, [BAYPLAN, *flags])
    assert node_of(plane, "web") == "a"


def test_the_image_is_built_from_files_that_docker_is_given():
    dockerfile = (ROOT / "Dockerfile").read_text()
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", dockerfile, re.MULTILINE)
    copied = {name for line in copies for name in line.split()}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in copied)
