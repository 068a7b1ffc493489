"""What Kubernetes 1.35 to 1.37 do with claims that 1.34 does not."""

import json
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st

from bayplan import InputError
from bayplan._objects import RESOURCE_CLAIM
from bayplan._plugins.dynamic_resources.plugin import DynamicResources
from bayplan.objects import nanos
from bayplan.testing import Sandbox, profile
from tests.devices.builders import (
    DRIVER,
    allocated,
    ask,
    asking,
    attachable,
    counters,
    described,
    device,
    device_class,
    gpus,
    in_zone,
    on_node,
    partition,
    share,
    shareable,
    stored,
    taint_rule,
    tainted,
    template,
    user,
)
from tests.devices.test_life import Slow, settled
from tests.live.builders import node, pod

A = f'device.attributes["{DRIVER}"]'


def cluster(*objects, version="1.36", **options):
    base = node("a", labels={"zone": "z"}), device_class()
    return Sandbox(*base, *objects, emulated_version=version, **options)


def results(box, name):
    box.run()
    allocation = stored(box, name).get("status", {}).get("allocation")
    return allocation and allocation["devices"]["results"]


def given(box, name):
    return [result["device"] for result in results(box, name) or ()]


def card(*, memory=4):
    """A whole card and its halves."""
    parts = [partition("whole", memory=4), *(partition(f"half-{i}", memory=2) for i in (0, 1))]
    return [gpus("a", parts, slices=2), counters("a", memory=memory)]


# Scores and pools


@pytest.mark.parametrize(("version", "expected"), [("1.34", [0, 0, 0]), ("1.35", [200, 174, 150])])
def test_a_node_scores_by_the_choice_that_it_meets(version, expected):
    slices = [gpus("a", 3), gpus("b", 2), gpus("c", 1)]
    wants = asking("p", [ask(3), ask(2), ask(1)])
    box = cluster(node("b"), node("c"), slices, wants, version=version)
    nodes = sorted(box.explain("p").nodes, key=lambda each: each.name)
    assert [each.scores.get("DynamicResources", 0) for each in nodes] == expected


@pytest.mark.parametrize(("version", "placed"), [("1.34", "a"), ("1.35", None)])
def test_an_incomplete_pool_gives_nothing_until_another_node_has_the_rest(version, placed):
    box = cluster(gpus("a", 1, pool="both", slices=2), asking("p"), version=version)
    assert settled(box) == {"p": placed}
    if not placed:
        assert f"pool {DRIVER}/both gives no devices while it lacks slices" in described(box, "p")
    box.add(gpus("elsewhere", [device("far")], pool="both", slices=2))
    assert settled(box) == {"p": "a"}


def test_a_newer_generation_on_another_node_outdates_a_pool():
    old = [gpus(name, [device(name)], pool="both", slices=2) for name in "ab"]
    box = cluster(old, asking("p"), version="1.35")
    assert box.explain("p").best == ("a",)
    box.add(gpus("c", 1, pool="both", generation=2))
    assert box.explain("p").best == ()


@pytest.mark.parametrize(
    ("slices", "flaw"),
    [
        ([gpus("a", 1, name=name, slices=2) for name in "xy"], "duplicate device name gpu-0"),
        ([gpus("a", [partition("x", memory=1)])], "counter set card not found"),
        (
            [gpus("a", [partition("x", cores=1)], slices=2), counters("a", memory=1)],
            "counter cores not found in counter set card",
        ),
    ],
)
def test_an_invalid_pool_rejects_only_its_node(slices, flaw):
    box = cluster(slices, asking("p"))
    assert "1 invalid resource pools were encountered" in box.explain("p").message
    assert described(box, "p").endswith(f"pool {DRIVER}/a is invalid: {flaw}")
    box.add(node("b"), gpus("b", 1))
    assert settled(box) == {"p": "b"}


def test_pools_go_by_name_and_those_with_binding_conditions_last():
    slow = gpus("0", [attachable("slow")], allNodes=True)
    box = cluster(
        gpus("a", 1), gpus("1", [device("far")], allNodes=True), slow, asking("p", ask(3))
    )
    assert given(box, "p") == ["far", "gpu-0", "slow"]


def test_a_timeout_is_an_error():
    config = profile({"DynamicResources": {"filterTimeout": "1ns"}})
    message = cluster(gpus("a", 1), asking("p"), config=config).explain("p").message
    assert message.endswith("filter plugin: node a: timed out trying to allocate devices")


def test_messages_of_1_37():
    broken = asking("broken", ask(1, f"{A}.absent"))
    box = cluster(gpus("a", 1), asking("p", ask(2)), pod("big", 9), broken, version="1.37")
    for name in ("p", "big"):
        assert ". preemption: 0/1 nodes" in box.explain(name).message
    assert f"selector #0 on device {DRIVER}/a/gpu-0: CEL" in box.explain("broken").message


def test_before_1_34_a_pod_with_claims_stays_pending_and_says_why():
    box = cluster(gpus("a", 1), asking("p"), version="1.33")
    assert settled(box) == {"p": None}
    assert "DynamicResourceAllocation" in box.placement("p").message


# Partitions


def test_partitions_share_counters_and_give_them_back():
    halves = ask(1, f"has({A}.half)")
    slices = card()
    for half in slices[0]["spec"]["devices"][1:]:
        half["attributes"] = {"half": {"bool": True}}
    box = cluster(slices, template("any"), template("half", halves), user("p", template="half"))
    box.run()
    box.add(asking("whole", ask(1, f"!has({A}.half)")))
    assert settled(box) == {"p": "a", "whole": None}
    assert described(box, "whole").endswith(
        "device whole takes 4 memory from counter set card, which has 2 left"
    )
    box.remove("Pod", "p")
    assert settled(box) == {"whole": "a"}


@pytest.mark.parametrize(("version", "on"), [("1.35", True), ("1.37", False)])
def test_a_gate_can_be_switched(version, on):
    gates = {"DRAPartitionableDevices": on}
    answer = cluster(card(), asking("p"), version=version, feature_gates=gates).explain("p")
    assert answer.best == (("a",) if on else ())
    assert ("DRAPartitionableDevices, which is off" in answer.message) != on


def test_the_search_backs_out_of_a_partition_that_leaves_too_little():
    assert given(cluster(card(), asking("p", ask(2))), "p") == ["half-0", "half-1"]
    box = cluster(card(), asking("p", ask(3)))
    assert "cannot have them together from the counters" in described(box, "p")


def test_a_partition_that_spans_nodes_takes_counters_from_both():
    parts = [partition(name, memory=2) | {"nodeName": name} for name in "ab"]
    parts.append(partition("zonal", memory=2) | {"nodeSelector": in_zone("z")})
    slices = gpus("rack", parts, slices=2, perDeviceNodeSelection=True)
    shared = counters("rack", reach={"allNodes": True}, memory=4)
    box = cluster(node("b"), slices, shared, asking("p", ask(2)), asking("q"))
    assert box.explain("q").best == ("a", "b")
    assert given(box, "p") == ["a", "zonal"]
    assert box.where() == {"p": "a", "q": None}


def test_a_claim_on_one_node_uses_up_the_counters_of_another():
    slices = [gpus(n, [partition(n, memory=1)], pool="rack", slices=3) for n in "ab"]
    shared = counters("rack", slices=3, reach={"allNodes": True}, memory=1)
    box = cluster(node("b"), slices, shared, asking("slow"), asking("q"), plugins=[Slow])
    assert settled(box) == {"slow": None, "q": None}
    assert "2 cannot allocate all claims" in box.placement("q").message


def test_an_overdrawn_counter_stops_its_whole_pool():
    parts = [partition("gpu-0", memory=2), partition("other", of="second", memory=1)]
    sets = counters("a", slices=3, memory=1), counters("a", "second", slices=3, memory=1)
    box = cluster(gpus("a", parts, slices=3), sets, allocated("held", "a"), asking("p"))
    assert described(box, "p").endswith("devices in use overdraw memory of counter set card")


# Consumable capacity

RANGE = {"default": "2Gi", "validRange": {"min": "1Gi", "max": "6Gi", "step": "2Gi"}}
VALUES = {"default": "1Gi", "validValues": ["1Gi", "4Gi"]}
FRACTIONS = {"default": "200m", "validRange": {"min": "200m", "step": "100m"}}


@pytest.mark.parametrize(
    ("version", "policy", "asked", "granted"),
    [
        ("1.36", {}, None, "8Gi"),
        ("1.36", {}, "1500M", "1500M"),
        ("1.36", {}, "9Gi", None),
        ("1.36", RANGE, None, "2Gi"),
        ("1.36", RANGE, "1Mi", "1Gi"),
        ("1.36", RANGE, "3Gi", "3Gi"),
        ("1.36", RANGE, "3073Mi", "5Gi"),
        ("1.36", RANGE, "6Gi", None),
        ("1.36", VALUES, "2Gi", "4Gi"),
        ("1.36", VALUES, "5Gi", None),
        ("1.36", FRACTIONS, "250m", "1"),
        ("1.37", FRACTIONS, "250m", "300m"),
    ],
)
def test_a_request_is_rounded_up_by_the_policy(version, policy, asked, granted):
    wants = asking("p", share(asked) if asked else ask())
    box = cluster(gpus("a", [shareable("gpu-0", **policy)]), wants, version=version)
    if granted:
        assert results(box, "p")[0]["consumedCapacity"] == {"memory": granted}
    else:
        assert described(box, "p").endswith(f"of device gpu-0 rules out {asked} memory")


def test_shares_fill_a_device_and_are_given_back():
    pods = [user(name, template="t") for name in "pqr"]
    box = cluster(gpus("a", [shareable("gpu-0")]), template("t", share("3Gi")), pods)
    assert settled(box) == {"p": "a", "q": "a", "r": None}
    assert results(box, "p-own")[0]["shareID"] != results(box, "q-own")[0]["shareID"]
    assert described(box, "r").endswith("takes 3Gi memory from device gpu-0, which has 2Gi left")
    box.remove("Pod", "p")
    assert settled(box) == {"q": "a", "r": "a"}


def test_capacity_only_filters_devices_that_cannot_be_shared():
    devices = [device("small", {"memory": "1Gi"}), device("none"), device("big", {"memory": "8Gi"})]
    box = cluster(gpus("a", devices), asking("p", share("2Gi")), asking("q", share("2Gi")))
    assert results(box, "p") == [{"request": "r0", "driver": DRIVER, "pool": "a", "device": "big"}]
    assert box.where()["q"] is None


def test_a_device_that_stops_being_shareable_stays_taken():
    box = cluster(gpus("a", [shareable("gpu-0")]), asking("p", share("1Gi")))
    box.run()
    box.add(gpus("a", 1), asking("q"))
    assert settled(box) == {"p": "a", "q": None}


def test_a_shared_partition_takes_its_counters_once():
    both = [
        shareable(name) | {"consumesCounters": partition("", memory=1)["consumesCounters"]}
        for name in "xy"
    ]
    pods = [asking(name, share("3Gi")) for name in "pqr"]
    box = cluster(gpus("a", both, slices=2), counters("a", memory=1), pods)
    assert settled(box) == {"p": "a", "q": "a", "r": None}


@pytest.mark.parametrize(("apart", "expected"), [(False, ["x", "x"]), (True, ["x", "z"])])
def test_a_distinct_attribute_keeps_shares_apart(apart, expected):
    devices = [shareable(n) | {"attributes": {"numa": {"int": int(n == "z")}}} for n in "xyz"]
    constraints = [{"distinctAttribute": f"{DRIVER}/numa"}] * apart
    box = cluster(gpus("a", devices), asking("p", *[share("1Gi")] * 2, constraints=constraints))
    assert given(box, "p") == expected
    if apart:
        box.add(asking("q", share("1Gi", 3), constraints=constraints))
        assert described(box, "q").endswith("and at most 2 of the 3 free differ")


def test_a_selector_can_ask_whether_a_device_is_shareable():
    devices = [device("own", {"memory": "8Gi"}), shareable("shared")]
    box = cluster(gpus("a", devices), asking("p", ask(1, "device.allowMultipleAllocations")))
    assert given(box, "p") == ["shared"]


# Taints


@pytest.mark.parametrize(
    ("effect", "toleration", "fits"),
    [
        ("NoSchedule", None, False),
        ("NoExecute", {"key": "hot", "value": "very", "effect": "NoSchedule"}, False),
        ("NoSchedule", {"key": "hot", "value": "barely"}, False),
        ("NoExecute", {"key": "hot", "value": "very"}, True),
        ("NoSchedule", {"operator": "Exists"}, True),
        ("None", None, True),
    ],
)
def test_a_taint_must_be_tolerated(effect, toleration, fits):
    tolerations = [toleration] if toleration else []
    box = cluster(gpus("a", [tainted("x", effect)]), asking("p", ask(tolerations=tolerations)))
    assert ("evicts the pods" in str(box.run().warnings)) == (effect == "NoExecute")
    if fits:  # The eviction controller reads the allocation's copy.
        assert results(box, "p")[0].get("tolerations", []) == tolerations
    else:
        assert described(box, "p").endswith(f"x has the untolerated taint hot=very:{effect}")


@pytest.mark.parametrize(
    ("version", "selector", "expected"),
    [
        ("1.36", {}, ["gpu-0"]),
        ("1.37", {}, []),
        ("1.37", {"driver": DRIVER, "device": "gpu-0"}, ["gpu-1"]),
        ("1.37", {"pool": "b"}, ["gpu-0"]),
    ],
)
def test_a_rule_taints_the_devices_that_it_names(version, selector, expected):
    box = cluster(gpus("a", 2), taint_rule("r", **selector), asking("p"), version=version)
    assert ("DRADeviceTaintRules is off" in str(box.run().warnings)) == (version == "1.36")
    assert given(box, "p") == expected


def test_deleting_a_rule_wakes_pods_and_frees_no_device():
    box = cluster(gpus("a", 2), allocated("held", "a"), version="1.37")
    box.add(taint_rule("r"), asking("p"))
    assert settled(box) == {"p": None}
    box.remove("DeviceTaintRule", "r")
    assert settled(box) == {"p": "a"}
    assert given(box, "p") == ["gpu-1"]


# Binding conditions


def test_offline_binding_conditions_are_assumed_to_be_met():
    box = cluster(gpus("fabric", [attachable("x")], allNodes=True), asking("p"))
    assert settled(box) == {"p": "a"}
    assert f"devices of {DRIVER} have binding conditions" in str(box.result().warnings)
    allocation = stored(box, "p")["status"]["allocation"]
    assert allocation["nodeSelector"] == on_node("a")
    assert allocation["devices"]["results"][0]["bindingFailureConditions"] == ["Broken"]


def test_a_claim_whose_device_has_failed_is_allocated_anew():
    failed = allocated("c", "a", "gone")
    [result] = failed["status"]["allocation"]["devices"]["results"]
    broken = {"type": "Broken", "status": "True", "reason": "NoCable"}
    failed["status"]["devices"] = [result | {"conditions": [broken]}]
    result |= {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
    box = cluster(gpus("a", 1), failed, user("p", "c"))
    assert described(box, "p") == "claim default/c: device gone reports Broken (NoCable)"
    assert settled(box) == {"p": "a"}
    assert given(box, "c") == ["gpu-0"]


@pytest.mark.parametrize(
    ("version", "timeout", "said"),
    [("1.35", "1m", "needs the feature gate"), ("1.36", "10ms", "at least 1 second")],
)
def test_a_bad_binding_timeout_is_refused(version, timeout, said):
    with pytest.raises(InputError, match=said):
        cluster(config=profile({"DynamicResources": {"bindingTimeout": timeout}}), version=version)


# Whatever happens


def test_a_snapshot_decides_as_its_source(tmp_path):
    rack = [device("far") | {"nodeName": "b"}]
    objects = [
        *(node("a"), device_class(), *card(memory=3), taint_rule("r", device="half-0")),
        gpus("a", [shareable("nic", **RANGE), tainted("hot")], name="more", pool="more"),
        gpus("rack", rack, perDeviceNodeSelection=True),
        *asking("rounded", share("6Gi")),
        *asking("three", ask(3)),
        *asking("tolerant", ask(3, tolerations=[{"operator": "Exists"}])),
    ]
    source, snapshot = tmp_path / "source.json", tmp_path / "snapshot.json"
    source.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    command = [sys.executable, "-m", "bayplan", "snapshot", "-f", source]
    snapshot.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    for path in (source, snapshot):
        box = Sandbox(path, emulated_version="1.37")
        assert settled(box) == {"rounded": None, "three": None, "tolerant": "a"}
        assert given(box, "tolerant") == ["half-0", "nic", "hot"]


STEPS = st.tuples(st.sampled_from(["add", "add", "leave", "explain", "fork"]), st.integers(1, 4))


@settings(max_examples=25)
@for_all(st.lists(STEPS, min_size=8, max_size=20))
def test_no_counter_or_capacity_is_overbooked_and_none_is_lost(steps):
    sizes = {f"part-{i}": size for i, size in enumerate([1, 1, 2, 2, 3, 4])}
    parts = [
        partition(n, memory=s) | {"capacity": {"size": {"value": s}}} for n, s in sizes.items()
    ]
    box = cluster(
        gpus("a", [*parts, shareable("shared", "5")], slices=2),
        counters("a", memory=5),
        [template(f"share{n}", share(n)) for n in range(1, 5)],
        [template(f"part{n}", ask(capacity={"requests": {"size": n}})) for n in range(1, 5)],
    )
    for number, (step, size) in enumerate(steps):
        names = list(box.where())
        if step == "add":
            kind = f"{'share' if number % 2 else 'part'}{size}"
            box.add(user(f"p{number}-{kind}", template=kind))
        elif step == "fork":
            with box as original:
                box = original.fork()
                original.add(user("other", template="share1"), user("more", template="part1"))
                original.run()
        elif names and step == "leave":
            box.remove("Pod", names[size % len(names)])
        elif names:
            box.explain(names[size % len(names)])
        where, left, held = settled(box), Counter(share=5, part=5), []
        for each in box.plugin(DynamicResources).handle.api.objects[RESOURCE_CLAIM].values():
            for result in each.status.allocation.devices.results if each.status.allocation else ():
                if result.share_id:
                    left["share"] -= nanos(result.consumed_capacity["memory"]) // nanos(1)
                else:
                    left["part"] -= sizes[result.device]
                    held.append(result.device)
        assert min(left.values()) >= 0
        assert len(held) == len(set(held))
        free = [size for name, size in sizes.items() if name not in held and size <= left["part"]]
        for name in (name for name, home in where.items() if not home):
            assert int(name[-1]) > (left["share"] if "share" in name else max(free, default=0))
    box.close()
