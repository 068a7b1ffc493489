"""`bayplan run` on servers of several releases, with the rights of each one's kube-scheduler."""

import json
import os
import subprocess

import pytest

from tests.live.builders import priority_class
from tests.live.proxy import answer, rewrite
from tests.live.running import BAYPLAN, Running, events, node_of, refused
from tests.volumes.builders import DRIVER, claim, node, pod, storage_class, volume
from tools.binaries import RELEASE
from tools.waiting import wait_for

RELEASES = os.environ.get("TEST_RELEASES", f"1.31,{RELEASE}").split(",")
CLAIM, SELECTED = "PersistentVolumeClaim", "volume.kubernetes.io/selected-node"


def selected(plane, name):
    return plane.get(CLAIM, name)["metadata"].get("annotations", {}).get(SELECTED)


def nomination(plane, name):
    return plane.get("Pod", name)["status"].get("nominatedNodeName")


def complaints(scheduler):
    return [line for line in scheduler.log.splitlines() if line.startswith(("E", "W"))]


@pytest.mark.parametrize("release", RELEASES)
def test_it_binds_preempts_and_provisions_with_the_stock_role(request, fresh_plane, release):
    plane = request.getfixturevalue("plane") if release == RELEASE else fresh_plane(release=release)
    plane.start_controller_manager(["persistentvolume-binder"])
    kubeconfig = plane.kubeconfig("scheduler")
    scheduler = Running(plane, [BAYPLAN, "run", f"--kubeconfig={kubeconfig}"])
    plane.apply([node("a"), priority_class("high", 1), storage_class("dynamic", DRIVER)])
    plane.apply(pod("web", cpu=4, terminationGracePeriodSeconds=0))
    scheduler.wait_for_log(f"deciding as Kubernetes {release}: the API server runs v{release}.")
    assert node_of(plane, "web") == "a"

    plane.apply(pod("urgent", cpu=3, priorityClassName="high"))
    assert node_of(plane, "urgent") == "a"
    assert wait_for(lambda: events(plane, "Preempted"))[0]["regarding"]["name"] == "web"

    made, _ = plane.apply([claim("data", of="dynamic"), pod("db", "data")])
    assert wait_for(lambda: selected(plane, "data")) == "a"
    reference = {key: made["metadata"][key] for key in ("namespace", "name", "uid")}
    plane.apply(volume("made", on="a", of="dynamic", claimRef=reference))
    assert node_of(plane, "db") == "a"
    assert not complaints(scheduler)

    # Offline too, a group that the server lacks is not taken for one that is forbidden.
    argv = [BAYPLAN, "snapshot", f"--kubeconfig={kubeconfig}"]
    snapshot = json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)
    unread = snapshot["items"][-1]["status"]["unread"]
    assert unread["deployments.apps"] == "forbidden"
    devices = None if release == RELEASE else "not served"
    assert unread.get("resourceslices.resource.k8s.io") == devices


def test_it_is_live_but_places_nothing_until_it_knows_the_version(plane, proxy, launch):
    outage = proxy.on("GET /version", answer(503, "starting"))
    scheduler, stopped = (launch(until="cannot read the server's version") for _ in range(2))
    assert [scheduler.get(path)[0] for path in ("/livez", "/readyz")] == [200, 500]
    assert stopped.stop() == 0
    assert not proxy.seen("/pods")
    outage.lift()
    scheduler.wait_for_log("deciding as Kubernetes 1.34").wait_for_log("scheduling for")


@pytest.mark.parametrize(
    ("fault", "release", "warning"),
    [
        (answer(403), "1.34", "Name it with --emulated-version"),
        (rewrite(lambda v: v.update(gitVersion="v1.99.0")), "1.37", "knows only Kubernetes"),
        (rewrite(lambda v: v.update(emulationMinor="33")), "1.33", None),
    ],
    ids=["hidden", "too new", "emulated"],
)
def test_servers_whose_version_is_not_plain(proxy, launch, fault, release, warning):
    proxy.on("GET /version", fault)
    scheduler = launch(until=f"deciding as Kubernetes {release}").wait_for_log("scheduling for")
    about_versions = [line for line in complaints(scheduler) if "lease" not in line.split()]
    assert [warning in line for line in about_versions] == ([True] if warning else [])


def test_an_earlier_release_watches_less_and_says_what_it_cannot_place(plane, proxy, launch):
    plane.apply(
        [node("a"), pod("trainer", resourceClaims=[{"name": "x", "resourceClaimName": "x"}])]
    )
    scheduler = launch("--emulated-version=1.31")
    assert "deciding as Kubernetes 1.31, as asked" in scheduler.log
    scheduler.wait_for_log("the server runs v1.34")
    assert "spec.resourceClaims" in refused(plane, "trainer", "SchedulerError")["message"]
    assert wait_for(lambda: events(plane, "FailedScheduling"))
    assert not proxy.seen("volumeattachments|resource.k8s.io")


def test_from_1_35_a_pod_that_waits_for_a_volume_is_nominated(plane, proxy, launch):
    plane.apply([node("a"), storage_class("dynamic", DRIVER), claim("data", of="dynamic")])
    launch("--emulated-version=1.35")
    plane.apply([pod("plain"), pod("db", "data")])
    assert wait_for(lambda: nomination(plane, "db")) == "a"
    assert node_of(plane, "plain") == "a"
    assert not proxy.seen("plain/status")

    wait_for(lambda: selected(plane, "data"))
    plane.apply(node("a") | {"spec": {"unschedulable": True}})
    given_up = {"metadata": {"annotations": {SELECTED: None}}}
    plane.call("PATCH", plane.path(plane.get(CLAIM, "data")), given_up)
    wait_for(lambda: not nomination(plane, "db"))
