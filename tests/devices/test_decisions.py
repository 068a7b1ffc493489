"""Where pods with claims fit, what they are given, and what `explain` says when they do not."""

import logging

import pytest

from bayplan._plugins.dynamic_resources import search
from bayplan.testing import Sandbox, profile
from tests.devices import edges
from tests.devices.builders import (
    DRIVER,
    FINALIZER,
    allocated,
    ask,
    asking,
    claim,
    described,
    device,
    device_class,
    gpus,
    in_zone,
    on_node,
    stored,
    user,
)
from tests.live.builders import node

A = f'device.attributes["{DRIVER}"]'
TABLE = edges.DECIDED | edges.FAULTY


@pytest.fixture(scope="module")
def edgy():
    with Sandbox(edges.objects(TABLE), namespace="ops") as box:
        yield box


@pytest.mark.parametrize("name", TABLE)
def test_edges(edgy, name):
    where, _, text = TABLE[name]
    answer = edgy.explain(name)
    assert answer.best == (() if text else (where,))
    assert text in answer.message
    assert answer.message.startswith("running") == (name in edges.FAULTY)


def run(*objects, **options):
    box = Sandbox(node("a", labels={"zone": "z"}), device_class(), *objects, **options)
    box.run()
    return box


def given(box, name):
    results = stored(box, name)["status"]["allocation"]["devices"]["results"]
    return [(result["request"], result["device"]) for result in results]


def test_all_devices_must_meet_a_constraint():
    devices = [device("gpu-0", numa=0), device("gpu-1", numa=1)]
    box = run(gpus("a", devices), asking("p", ask("all"), same="numa"))
    assert "a claim constraint would not be satisfied" in box.placement("p").message


@pytest.mark.parametrize("first", [ask(5), ask(1, "false"), ask("all", "false")])
def test_all_means_all_in_a_later_option(first):
    box = run(gpus("a", 3), asking("p", [first, ask("all")]))
    assert given(box, "p") == [("r0/o1", f"gpu-{i}") for i in range(3)]


def test_a_claim_that_a_pod_names_twice_is_allocated_once():
    box = run(gpus("a", 1), claim("c"), user("p", "c", "c"))
    assert box.where() == {"p": "a"}
    assert len(stored(box, "c")["status"]["reservedFor"]) == 1


@pytest.mark.parametrize(("one", "other"), [(1, True), (1, "1"), ("1.0.0", {"version": "1.0.0"})])
def test_attributes_of_different_types_do_not_match(one, other):
    devices = [device("gpu-0", x=one), device("gpu-1", x=other), device("gpu-2", x=other)]
    box = run(gpus("a", devices), asking("p", ask(2), same="x"))
    assert given(box, "p") == [("r0", "gpu-1"), ("r0", "gpu-2")]


def test_the_allocation_carries_the_settings_of_what_was_chosen():
    def setting(value, *requests):
        return {"opaque": {"driver": DRIVER, "parameters": {"v": value}}} | (
            {"requests": list(requests)} if requests else {}
        )

    classes = [device_class(name, config=[setting(name)]) for name in ("big", "small")]
    config = [setting(1), setting(2, "r0"), setting(3, "r0/o0"), setting(4, "r0/o1")]
    box = run(
        classes, gpus("a", 1), asking("p", [ask(2, of="big"), ask(of="small")], config=config)
    )
    written = stored(box, "p")
    assert written["metadata"]["finalizers"] == [FINALIZER]
    assert written["status"] == {
        "allocation": {
            "devices": {
                "results": [{"request": "r0/o1", "driver": DRIVER, "pool": "a", "device": "gpu-0"}],
                "config": [
                    setting("small") | {"source": "FromClass"},
                    *(config[i] | {"source": "FromClaim"} for i in (0, 1, 3)),
                ],
            },
            "nodeSelector": on_node("a"),
        },
        "reservedFor": [{"resource": "pods", "name": "p", "uid": box.pod("p").uid}],
    }


@pytest.mark.parametrize(
    ("reaches", "expected"),
    [
        ([{"allNodes": True}], None),
        ([{"nodeSelector": in_zone("z")}] * 2 + [{"allNodes": True}], in_zone("z")),
        ([{"nodeSelector": in_zone("z")}, {"nodeName": "a"}], on_node("a")),
    ],
)
def test_an_allocation_reaches_as_far_as_its_narrowest_device(reaches, expected):
    slices = [gpus(f"pool-{i}", 1, **reach) for i, reach in enumerate(reaches)]
    box = run(slices, asking("p", ask(len(slices))))
    assert stored(box, "p")["status"]["allocation"].get("nodeSelector") == expected


def test_a_node_uses_its_own_devices_before_shared_ones():
    box = run(gpus("0-shared", [device("far")], allNodes=True), gpus("a", 1), asking("p"))
    assert given(box, "p") == [("r0", "gpu-0")]


@pytest.mark.parametrize(
    ("field", "value", "feature"),
    [
        ("taints", [{"key": "hot", "effect": "NoSchedule"}], "DRADeviceTaints"),
        ("consumesCounters", [{"counterSet": "memory"}], "DRAPartitionableDevices"),
        ("bindingConditions", ["Attached"], "DRADeviceBindingConditions"),
        ("allowMultipleAllocations", True, "DRAConsumableCapacity"),
    ],
)
def test_a_device_that_relies_on_an_alpha_feature_is_not_handed_out(field, value, feature):
    devices = [device("odd") | {field: value}, device("plain")]
    box = run(gpus("a", devices), asking("all", ask("all")), asking("p"), asking("q"))
    assert given(box, "p") == [("r0", "plain")]
    for name in ("all", "q"):
        assert f"a matching device relies on the feature {feature}" in box.placement(name).message


def test_other_uses_of_alpha_features_are_named(caplog):
    constraints = [{"distinctAttribute": f"{DRIVER}/numa"}]
    with caplog.at_level(logging.WARNING, "bayplan"):
        box = run(
            gpus("a", [device("gpu-0") | {"nodeName": "a"}], perDeviceNodeSelection=True),
            device_class("mapped", extendedResourceName="example.com/gpu"),
            asking("share", ask(capacity={"requests": {"memory": "1Gi"}})),
            asking("apart", constraints=constraints),
            asking("plain"),
        )
    for name in ("share", "apart"):
        assert f"{name} relies on the feature DRAConsumableCapacity" in box.placement(name).message
    assert "DRAPartitionableDevices" in box.placement("plain").message
    assert "device class mapped relies on the feature DRAExtendedResource" in caplog.text


def test_a_search_that_passes_the_timeout_fails_its_own_pod_only():
    """Every way to pick the first request's devices fails only at the last request."""
    picky = [ask(1, f"{A}.index % {2**bit} == 0") for bit in range(5)]
    devices = [device(f"gpu-{i}", index=i, rank=i) for i in range(32)]
    hard = asking("hard", ask(12), *picky, ask(1, f"{A}.index == 0"), ask(1, f"{A}.index == 0"))
    hard[0]["spec"]["devices"]["constraints"] = [
        {"matchAttribute": f"{DRIVER}/rank", "requests": ["r7"]}
    ]
    config = profile({"DynamicResources": {"filterTimeout": "100ms"}})
    box = run(gpus("a", devices), hard, asking("easy"), config=config)
    assert box.where() == {"hard": None, "easy": "a"}
    assert "1 timed out trying to allocate devices" in box.placement("hard").message


def test_alike_nodes_are_searched_once_for_each_free_set(monkeypatch):
    searches, real = [], search.DeviceSearch.run
    monkeypatch.setattr(search.DeviceSearch, "run", lambda self: searches.append(1) or real(self))
    cluster = [
        each
        for n in range(20)
        for each in (
            node(f"n{n}"),
            gpus(f"n{n}", [device(f"gpu-{i}", id=f"{n}/{i}") for i in (0, 1)]),
        )
    ]
    box = Sandbox(device_class(), cluster, [asking(f"p{i}") for i in range(41)])
    assert box.run().summary.scheduled == 40
    assert len(searches) == 3


@pytest.mark.parametrize(
    ("asks", "same", "said"),
    [
        ([ask(of="nic")], None, "r0 needs 1 device of class nic, and the node has none"),
        ([ask(), ask(5)], None, "r1 needs 5 devices of class gpu, and the node has 4"),
        ([ask(3, f"{A}.numa == 0")], None, f"and 2 of 4 match `{A}.numa == 0`"),
        (
            [ask("all")],
            None,
            "needs all devices of class gpu, and 1 of the 4 that match are in use",
        ),
        ([ask(3)], "numa", f"with the same {DRIVER}/numa, and at most 2 of the 3 free agree"),
        ([ask()], "rack", f"with the same {DRIVER}/rack, and none has it"),
        ([[ask(of="nic"), ask(4)]], None, "has none; request r0/o1 needs 4 devices"),
        ([ask(2), ask(2)], None, "requests r0, r1 can each be met alone, but not together"),
    ],
)
def test_describe_names_the_request_and_the_cause(asks, same, said):
    box = Sandbox(
        node("a"),
        device_class(),
        device_class("nic", 'device.driver == "nic"'),
        gpus("a", [device(f"gpu-{i}", numa=i // 2) for i in range(4)]),
        allocated("held", "a"),
        asking("p", *asks, same=same),
    )
    assert said in described(box, "p")


def test_describe_says_where_an_allocated_claim_is():
    box = Sandbox(node("a"), allocated("c", "b"), user("p", "c"))
    assert described(box, "p") == (
        "claim default/c has devices that only nodes with metadata.name=b can use"
    )
