"""The real API server is the reference for the bounds that a LimitRange puts on claims."""

import pytest

from tests.manifests.builders import obj, workload
from tests.worlds import world_of
from tools.controlplane import ApiError

BOUNDS = {"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}, "max": {"storage": "2Gi"}}
LIMITS = obj("LimitRange", "disks", spec={"limits": [BOUNDS]})


def claim(size):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return obj("PersistentVolumeClaim", "data", spec=spec)


@pytest.mark.parametrize(
    ("size", "is_refused"), [("1G", True), ("1Gi", False), ("2Gi", False), ("2049Mi", True)]
)
def test_a_claim_is_refused_as_on_the_api_server(plane, size, is_refused):
    plane.apply(LIMITS)
    path = "/api/v1/namespaces/default/persistentvolumeclaims?dryRun=All"
    try:
        plane.call("POST", path, claim(size))
        theirs = []
    except ApiError as error:
        assert "storage usage per PersistentVolumeClaim" in str(error)
        theirs = ["LimitRange"]
    ours = [each.reason for each in world_of(LIMITS, claim(size)).findings()]
    assert ours == theirs == ["LimitRange"] * is_refused


def test_a_stateful_set_whose_claims_are_too_large_gets_no_pods():
    database = workload("StatefulSet", "db", replicas=2, volumeClaimTemplates=[claim("3Gi")])
    world = world_of(LIMITS, database)
    (finding,) = world.findings()
    assert (finding.reason, finding.pod_count, world.pending_pods()) == ("LimitRange", 2, [])
    assert "a request of at most 2Gi storage for a claim" in finding.message
