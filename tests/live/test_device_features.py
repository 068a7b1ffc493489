"""The device features of 1.36, on a 1.34 API server that has their gates on."""

import json

import pytest

from bayplan.testing import GPU, pod, profile
from tests.devices.builders import (
    FINALIZER,
    asking,
    attachable,
    device_class,
    gpus,
    share,
    shareable,
)
from tests.devices.edges import GATES
from tests.live.builders import node
from tests.live.proxy import answer, hang
from tests.live.running import node_of, placements, refused, wait_until_bound
from tools.controlplane import ControlPlane
from tools.waiting import wait_for

AS_1_36 = "--emulated-version=1.36"


@pytest.fixture(scope="module")
def gated_plane(kubernetes_binaries):
    with ControlPlane([GATES]) as plane:
        # What 1.36 adds to the stock role
        rule = {"apiGroups": ["resource.k8s.io"], "resources": ["resourceclaims"]}
        added = [{"op": "add", "path": "/rules/-", "value": rule | {"verbs": ["create", "delete"]}}]
        role = "clusterrole/system:kube-scheduler"
        plane.kubectl("patch", role, "--type=json", "-p", json.dumps(added))
        yield plane


@pytest.fixture
def plane(gated_plane):
    yield gated_plane
    gated_plane.reset()


def test_an_extended_resource_gets_a_claim_through_a_failure_and_a_crash(plane, proxy, launch):
    plane.start_controller_manager(["resourceclaim-controller", "garbage-collector-controller"])
    plane.apply([node("a"), device_class(extendedResourceName=GPU), gpus("a", 2)])
    refusal = proxy.on("POST .*/binding", answer(403))
    doomed = launch(AS_1_36)
    plane.apply([pod("first", cpu=1, gpu=2, namespace="default")])
    wait_for(
        lambda: proxy.seen("DELETE .*/resourceclaims/"),
        30,
        "the failed attempt's claim to be deleted",
    )
    binds = proxy.on("POST .*/binding", hang)
    refusal.lift()
    wait_for(lambda: binds.hits, 30, "a pod between allocation and bind")
    doomed.process.kill()
    doomed.process.wait()
    binds.lift()

    scheduler = launch(AS_1_36)
    assert node_of(plane, "first") == "a"
    [claim] = plane.items("ResourceClaim")
    assert claim["metadata"]["finalizers"] == [FINALIZER]
    assert len(claim["status"]["allocation"]["devices"]["results"]) == 2
    assert plane.get("Pod", "first")["status"]["extendedResourceClaimStatus"] == {
        "resourceClaimName": claim["metadata"]["name"],
        "requestMappings": [
            {"containerName": "main", "resourceName": GPU, "requestName": "container-0-request-1"}
        ],
    }
    plane.apply([pod("second", cpu=1, gpu=1, namespace="default")])
    assert "1 cannot allocate all claims" in refused(plane, "second")["message"]
    plane.delete(pod("first", namespace="default"))
    assert node_of(plane, "second") == "a"
    scheduler.assert_sound()


def test_shares_fill_a_device(plane, launch):
    tolerant = share("1000M", tolerations=[{"key": "hot"}])
    wants = [each for i in range(6) for each in asking(f"p{i}", tolerant)]
    plane.apply([node("a"), device_class(), gpus("a", [shareable("x", "5G")]), *wants])
    scheduler = launch(AS_1_36)
    wait_until_bound(plane, 5)
    [left] = [name for name, home in placements(plane).items() if not home]
    assert "1 cannot allocate all claims" in refused(plane, left)["message"]
    allocations = [each["status"].get("allocation") for each in plane.items("ResourceClaim")]
    shares = [each["devices"]["results"][0] for each in allocations if each]
    assert [each["consumedCapacity"] for each in shares] == [{"memory": "1G"}] * 5
    scheduler.assert_sound()


def test_a_pod_is_bound_only_once_its_device_is_ready(plane, launch):
    plane.apply([node("a"), device_class(), gpus("fabric", [attachable("x")], allNodes=True)])
    [patient] = profile({"DynamicResources": {"bindingTimeout": "3s"}})["profiles"]
    scheduler = launch(AS_1_36, profiles=[patient])
    claim, user = asking("p")
    plane.apply([claim, user])

    def report(condition):
        def allocated():
            return plane.get("ResourceClaim", "p")["status"].get("allocation")

        assert wait_for(allocated, 30, "an allocation")["allocationTimestamp"]
        assert placements(plane) == {"p": None}
        met = {"type": condition, "status": "True", "reason": "Said", "message": ""}
        met["lastTransitionTime"] = "2026-01-01T00:00:00Z"
        status = {"driver": "gpu.example.com", "pool": "fabric", "device": "x", "conditions": [met]}
        plane.call("PATCH", f"{plane.path(claim)}/status", {"status": {"devices": [status]}})

    def failed_with(text):
        def said():
            conditions = plane.get("Pod", "p")["status"].get("conditions", ())
            return any(text in each.get("message", "") for each in conditions)

        wait_for(said, 30, text)

    report("Broken")
    failed_with("device binding failed: claim=p, device x reports Broken (Said)")
    failed_with("device binding timeout: claim=p")
    report("Attached")
    assert node_of(plane, "p") == "a"
    scheduler.assert_sound()
