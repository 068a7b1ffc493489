"""bayplan against the first rounds of the real Karpenter. docs/autoscaling.md has the method."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pytest

CASES = sorted(Path(__file__).with_name("cases").glob("*.json.gz"))
# Karpenter expects a pod to fit on a starting node, though a DaemonSet will take its host port.
REFUSED_BY_THE_SCHEDULER = {"235.json.gz": ["default/api-1"]}


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.name.partition(".")[0])
def test_it_launches_what_karpenter_launched(ask, tmp_path, path):
    case = json.loads(gzip.decompress(path.read_bytes()))
    (types := tmp_path / "types.json").write_text(json.dumps(case["instanceTypes"]))
    answer = ask(f"simulate --autoscale --instance-types {types}", case["cluster"]).json
    pods = (each["metadata"] for each in case["cluster"]["items"] if each["kind"] == "Pod")
    workload = {f"{pod['namespace']}/{pod['name']}": pod["labels"]["app"] for pod in pods}

    def decision(launched, unserved):
        pools = Counter(node["pool"] for node in launched)
        return pools, Counter(map(workload.get, unserved)), sum(n["price"] for n in launched)

    pending = [f"{pod['namespace']}/{pod['name']}" for pod in answer["pods"] if not pod["node"]]
    *counts, price = decision(answer["launched"], [key for key in pending if key in workload])
    refused = REFUSED_BY_THE_SCHEDULER.get(path.name, [])
    recorded = [decision(each["launched"], each["unserved"] + refused) for each in case["outcomes"]]
    assert (*counts, pytest.approx(price, rel=0.02)) in recorded
