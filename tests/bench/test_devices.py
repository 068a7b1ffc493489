"""The benchmark accepts a sound allocation of devices, and catches each kind of bad one."""

import pytest

from bench.devices import gpu_cluster
from bench.objects import node_name
from bench.validate import InvalidPlacement, validate


def outcome():
    placed = {f"default/new-{i}": node_name(i // 8) for i in range(16)}
    claims = [
        {
            "metadata": {"namespace": "default", "name": f"new-{i}"},
            "status": {
                "allocation": {
                    "devices": {"results": [{"pool": node_name(i // 8), "device": f"gpu-{i % 8}"}]}
                },
                "reservedFor": [{"name": f"new-{i}"}],
            },
        }
        for i in range(16)
    ]
    return placed, claims


@pytest.mark.parametrize(
    ("field", "rival", "fault"),
    [
        ("allocation", 0, "new-1 has no device of its own"),
        ("allocation", 9, "new-1 has no device of its own"),
        ("reservedFor", 0, "new-1 has not reserved"),
    ],
)
def test_a_claim_with_another_claims_status_is_caught(field, rival, fault):
    placed, claims = outcome()
    validate(gpu_cluster(2), placed, claims=claims)
    claims[1]["status"][field] = claims[rival]["status"][field]
    with pytest.raises(InvalidPlacement, match=fault):
        validate(gpu_cluster(2), placed, claims=claims)


def test_placements_without_their_claims_are_not_accepted():
    with pytest.raises(InvalidPlacement, match="no device"):
        validate(gpu_cluster(2), outcome()[0])
