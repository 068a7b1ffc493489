"""As 1.36, bayplan finds the nodes that kube-scheduler 1.34 finds with the same gates on.

The clusters avoid what changed between the two. 1.34 keeps counters in their devices' slice, loses
counters when it rejects a partition, can give one request two shares of a device, checks a share
against its slice's first device, and does not enforce distinctAttribute.
"""

from random import Random

import pytest

from bayplan.testing import Sandbox
from tests.devices.builders import (
    allocated,
    ask,
    asking,
    attachable,
    counters,
    device,
    device_class,
    gpus,
    in_zone,
    partition,
    share,
    shareable,
    tainted,
)
from tests.devices.edges import GATES
from tests.live.builders import node
from tools.controlplane import ControlPlane
from tools.parity.observer import grant_read_access
from tools.parity.record import SERVER_FLAGS, record

POLICIES = [
    {},
    {"default": "2Gi", "validRange": {"min": "1Gi", "max": "5Gi", "step": "1Gi"}},
    {"default": "1Gi", "validValues": ["1Gi", "3Gi"]},
]
KINDS = ("parts", "shared", "hot", "rack")


def slices_of(name, random):
    def some(make):
        return [make(f"gpu-{index}") for index in range(random.randint(1, 4))]

    def numa():
        return {"attributes": {"numa": {"int": random.randrange(3)}}}

    def sizes():
        return {"memory": random.randint(1, 3), "cores": random.randint(0, 2)}

    def one_shared(each):
        return shareable(each, "6Gi", **random.choice(POLICIES)) | numa()

    def one_hot(each):
        return random.choice([device, tainted, attachable])(each) | numa()

    parts = gpus(name, some(lambda each: partition(each, **sizes())), f"{name}-p", driver="parts")
    parts["spec"]["sharedCounters"] = counters("", memory=5, cores=3)["spec"]["sharedCounters"]
    devices = some(one_shared)
    shared = [
        gpus(name, [each], f"{name}-{each['name']}", slices=len(devices), driver="shared")
        for each in devices
    ]
    return [parts, *shared, gpus(name, some(one_hot), f"{name}-h", driver="hot")]


def holding(name, driver, random):
    made = allocated(f"{name}-{driver}", name)
    [result] = made["status"]["allocation"]["devices"]["results"]
    result["driver"] = driver
    if driver == "shared":
        result["shareID"] = f"{random.getrandbits(32):08x}-0000-4000-8000-000000000000"
        result["consumedCapacity"] = {"memory": f"{random.randint(1, 5)}Gi"}
    return made


def probe(name, random):
    kind, constraints = random.choice(KINDS), []
    if kind == "shared":
        sizes = ["500Mi", "1Gi", "1500Mi", "3Gi", "4Gi", "6Gi"]
        asks = [share(random.choice(sizes), of=kind) for _ in range(random.randint(1, 3))]
    else:
        tolerations = random.choice([[], [{"key": "hot", "operator": "Exists"}]])
        counts = [random.choice([1, 1, 2, 3]) for _ in range(random.randint(1, 2))]
        asks = [ask(n, of=kind, tolerations=tolerations) for n in counts]
    if kind == "shared" and random.random() < 0.6:
        constraints = [{"matchAttribute": "shared/numa"}]
    elif kind != "shared" and random.random() < 0.2:
        asks = [ask("all", of=kind)]
    return asking(name, *asks, constraints=constraints)


def cluster(seed):
    random, names = Random(seed), [f"n{index}" for index in range(8)]
    objects = [device_class(kind, f'device.driver == "{kind}"') for kind in KINDS]
    for name in names:
        objects += [node(name, labels={"zone": random.choice("xy")}), *slices_of(name, random)]
        objects += [holding(name, kind, random) for kind in KINDS[:3] if random.random() < 0.5]
    reaches = [*({"nodeName": name} for name in names), {"nodeSelector": in_zone("x")}]
    rack = [device(f"gpu-{index}") | random.choice(reaches) for index in range(12)]
    objects.append(gpus("rack", rack, driver="rack", perDeviceNodeSelection=True))
    return objects + [each for index in range(40) for each in probe(f"p{index}", random)]


def test_the_same_nodes_are_feasible(kubernetes_binaries, monkeypatch):
    taint_rules = "--runtime-config=resource.k8s.io/v1alpha3=true"  # Its scheduler waits for them.
    with ControlPlane([*SERVER_FLAGS, GATES, taint_rules]) as plane:
        spawn = plane.spawn
        monkeypatch.setattr(plane, "spawn", lambda name, argv: spawn(name, [*argv, GATES]))
        grant_read_access(plane)
        case = record(plane, cluster(seed=0), None, pytest.fail)
    expected = {each["name"]: set(each["feasible"]) for each in case["decisions"]}
    with Sandbox(case["cluster"], emulated_version="1.36") as box:
        found = {p: {n.name for n in box.explain(p).nodes if n.feasible} for p in expected}
    assert found == expected
    assert len({len(nodes) for nodes in expected.values()}) > 5
