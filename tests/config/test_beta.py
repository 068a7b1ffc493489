import pytest

from bayplan._config import load_configuration
from bayplan._errors import InputError
from tests.config.cases import FIT, REQUIRED, ZONE
from tests.config.helpers import (
    GROUP,
    enabled_plugins,
    file,
    kube_scheduler,
    off,
    on,
    printed_args,
    profile,
)

LEAST = "NodeResourcesLeastAllocated"
SHAPE = [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]
CPU = [{"name": "cpu", "weight": 3}]

PACKING = profile(
    "v1beta1",
    score=off(LEAST) | on(NodeResourcesMostAllocated=5),
    args={"NodeResourcesMostAllocated": {"resources": CPU}},
)
RATIO = profile(
    "v1beta1",
    score=off("*") | on(RequestedToCapacityRatio=2),
    args={"RequestedToCapacityRatio": {"shape": SHAPE}, FIT: {"ignoredResources": ["a.b/c"]}},
)
LABELS = profile(
    "v1beta1",
    filter=on("NodeLabel"),
    args={
        "NodeLabel": {"presentLabels": ["rack"]},
        "PodTopologySpread": {"defaultConstraints": [ZONE]},
    },
)
SETTINGS = file(
    "v1beta2",
    healthzBindAddress="127.0.0.1:10251",
    leaderElection={"resourceLock": "endpointsleases"},
)
RETIRED = profile(
    "v1beta3",
    multiPoint=on("SelectorSpread", "EBSLimits") | off("GCEPDLimits"),
    args={FIT: {"apiVersion": f"{GROUP}/v1beta3", "kind": f"{FIT}Args"}},
)


def convert(document):
    return load_configuration(document, convert=True)


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2", "v1beta3"])
def test_only_the_config_command_reads_betas(version):
    with pytest.raises(InputError, match=rf"{version} is no longer read.*bayplan config"):
        load_configuration(file(version))
    assert convert(file(version)).document()["apiVersion"] == f"{GROUP}/v1"


@pytest.mark.parametrize(("version", "weight"), [("v1beta1", 1), ("v1beta2", 1), ("v1beta3", 3)])
def test_each_version_keeps_its_default_weights(version, weight):
    (spec,) = convert(profile(version, score=on(ImageLocality=9))).profiles
    assert (spec.weights["TaintToleration"], spec.weights["ImageLocality"]) == (weight, 9)
    assert spec.weights[FIT] == 1


def test_naming_a_default_filter_moved_it_only_from_v1beta3():
    def first_filter(version):
        return convert(profile(version, filter=on("NodePorts"))).profiles[0].points["filter"][0]

    assert (first_filter("v1beta2"), first_filter("v1beta3")) == ("NodeUnschedulable", "NodePorts")


def test_resource_scorers_become_strategies():
    packing = convert(PACKING)
    assert packing.profiles[0].weights[FIT] == 5
    strategy = printed_args(packing.document(), FIT)["scoringStrategy"]
    assert strategy == {"type": "MostAllocated", "resources": CPU}

    ratio = convert(RATIO)
    assert ratio.profiles[0].weights == {FIT: 2}
    args = printed_args(ratio.document(), FIT)
    assert args["scoringStrategy"]["requestedToCapacityRatio"] == {"shape": SHAPE}
    assert args["ignoredResources"] == ["a.b/c"]


def test_disabling_the_resource_scorer_leaves_the_filter():
    (spec,) = convert(profile("v1beta1", score=off(LEAST))).profiles
    assert FIT in spec.points["filter"] and FIT not in spec.points["score"]


def test_node_label_and_spread_constraints_carry_over():
    printed = convert(LABELS).document()
    (term,) = printed_args(printed, "NodeAffinity")["addedAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert term == {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}
    assert printed_args(printed, "PodTopologySpread")["defaultingType"] == "List"


def test_retired_settings_are_dropped_with_a_warning():
    configuration = convert(SETTINGS)
    assert configuration.leader_election.resource_lock == "leases"
    assert "healthzBindAddress" in configuration.warnings[0]
    assert "endpointsleases" in configuration.warnings[1]


def test_successors_keep_their_own_place_and_weight():
    configuration = convert(RETIRED)
    assert enabled_plugins(configuration) == enabled_plugins(load_configuration())
    assert "SelectorSpread was removed" in configuration.warnings[0]


def test_a_successor_that_was_off_is_turned_on():
    swapped = profile("v1beta3", multiPoint=off("PodTopologySpread") | on(SelectorSpread=4))
    assert convert(swapped).profiles[0].weights["PodTopologySpread"] == 4


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (profile("v1beta1", filter=on("ServiceAffinity")), "ServiceAffinity was removed"),
        (
            profile("v1beta1", score=on("NodeResourcesMostAllocated")),
            f"{LEAST} and NodeResourcesMostAllocated",
        ),
        (profile("v1beta2", score=on("NodeResourcesMostAllocated")), f"{FIT} does its job"),
        (file("v1beta2", algorithmSource={}), "algorithmSource: unknown field"),
        (file("v1alpha2"), "apiVersion"),
    ],
)
def test_a_refusal_names_the_cause(document, cause):
    with pytest.raises(InputError, match=cause):
        convert(document)


@pytest.mark.usefixtures("kubernetes_binaries")
@pytest.mark.parametrize("document", [file("v1beta1"), PACKING, RATIO, LABELS, SETTINGS, RETIRED])
def test_kube_scheduler_runs_the_conversion(document):
    configuration = convert(document)
    assert kube_scheduler(configuration.document()).enabled == enabled_plugins(configuration)
