import json
import re

import pytest

from bayplan._config import load_configuration
from bayplan._config.policy import PREDICATES, PRIORITIES
from bayplan._errors import InputError
from tests.config.cases import FIT, PREFERRED, REQUIRED
from tests.config.helpers import enabled_plugins, file, kube_scheduler, on, printed_args, profile

SHAPE = [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]
RESOURCES = [{"name": "example.com/gpu", "weight": 5}]


def policy(*predicates, **priorities):
    return {
        "kind": "Policy",
        "apiVersion": "v1",
        "predicates": [{"name": name} for name in predicates],
        "priorities": [{"name": name, "weight": weight} for name, weight in priorities.items()],
    }


def custom(name, weight=None, **argument):
    return {"name": name, "argument": argument} | ({"weight": weight} if weight else {})


RATIO = custom(
    "Pack", 4, requestedToCapacityRatioArguments={"shape": SHAPE, "resources": RESOURCES}
)
CUSTOM = policy() | {
    "hardPodAffinitySymmetricWeight": 10,
    "predicates": [
        custom("Racked", labelsPresence={"labels": ["rack"], "presence": True}),
        custom("InService", labelsPresence={"labels": ["retiring"]}),
        {"name": "PodFitsResources"},
    ],
    "priorities": [
        RATIO,
        custom("Fast", 3, labelPreference={"label": "ssd", "presence": True}),
        {"name": "InterPodAffinityPriority", "weight": 1},
    ],
    "extenders": [
        {
            "urlPrefix": "https://127.0.0.1:1",
            "BindVerb": "bind",
            "enableHttps": True,
            "tlsConfig": {"Insecure": True},
            "httpTimeout": 1_500_000_000,
            "managedResources": [{"name": "example.com/gpu", "ignoredByScheduler": True}],
        }
    ],
}


def spec_of(document):
    (spec,) = load_configuration(policy=document).profiles
    return spec


def test_predicates_run_in_their_fixed_order_with_the_mandatory_ones():
    spec = spec_of(policy("MatchInterPodAffinity", "PodFitsResources", "PodFitsPorts"))
    assert spec.points["filter"] == (
        *("NodeUnschedulable", "NodePorts", FIT),
        *("TaintToleration", "InterPodAffinity", "DynamicResources"),
    )
    assert spec.points["preFilter"] == ("NodePorts", FIT, "InterPodAffinity", "DynamicResources")
    assert spec.points["score"] == ()
    assert "SchedulingGates" in spec.points["preEnqueue"]
    assert "DefaultPreemption" in spec.points["postFilter"]


def test_absent_lists_mean_the_defaults():
    spec = spec_of({"kind": "Policy", "apiVersion": "v1"})
    assert set(spec.points["filter"]) == set(load_configuration().profiles[0].points["filter"])
    assert spec.weights["TaintToleration"] == 1
    assert spec.weights["PodTopologySpread"] == 2


def test_priorities_keep_their_weights():
    given = policy(MostRequestedPriority=3, NodePreferAvoidPodsPriority=10000, EqualPriority=1)
    configuration = load_configuration(policy=given)
    assert configuration.profiles[0].weights == {FIT: 3, "NodePreferAvoidPods": 10000}
    assert printed_args(configuration.document(), FIT)["scoringStrategy"]["type"] == "MostAllocated"


@pytest.mark.parametrize(
    ("priorities", "defaulting"),
    [
        ({"EvenPodsSpreadPriority": 1}, "List"),
        ({"SelectorSpreadPriority": 1}, "System"),
        ({"EvenPodsSpreadPriority": 1, "ServiceSpreadingPriority": 1}, "System"),
    ],
)
def test_pods_spread_by_default_only_under_selector_spread(priorities, defaulting):
    printed = load_configuration(policy=policy(**priorities)).document()
    assert printed_args(printed, "PodTopologySpread")["defaultingType"] == defaulting


def test_arguments_become_plugin_args():
    configuration = load_configuration(policy=CUSTOM)
    printed = configuration.document()
    assert configuration.profiles[0].weights == {FIT: 4, "NodeAffinity": 3, "InterPodAffinity": 1}
    assert "NodeAffinity" in configuration.profiles[0].points["filter"]
    assert printed_args(printed, "InterPodAffinity")["hardPodAffinityWeight"] == 10
    assert printed_args(printed, FIT)["scoringStrategy"] == {
        "type": "RequestedToCapacityRatio",
        "resources": RESOURCES,
        "requestedToCapacityRatio": {"shape": SHAPE},
    }
    affinity = printed_args(printed, "NodeAffinity")["addedAffinity"]
    assert affinity[REQUIRED]["nodeSelectorTerms"][0]["matchExpressions"] == [
        {"key": "rack", "operator": "Exists"},
        {"key": "retiring", "operator": "DoesNotExist"},
    ]
    assert affinity[PREFERRED][0]["preference"]["matchExpressions"][0]["key"] == "ssd"
    assert any("label preferences" in warning for warning in configuration.warnings)


def test_extenders_are_read_in_their_old_spelling():
    (extender,) = load_configuration(policy=CUSTOM).extenders
    assert (extender.bind_verb, extender.http_timeout) == ("bind", 1.5)
    assert extender.enable_https and extender.tls_config.insecure


def test_a_policy_comes_from_a_file_or_a_config_map(tmp_path):
    data = {"policy.cfg": json.dumps(CUSTOM)}
    path = tmp_path / "policy.json"
    path.write_text(json.dumps(CUSTOM))
    for source in (path, str(path), data, {"kind": "ConfigMap", "apiVersion": "v1", "data": data}):
        assert spec_of(source) == spec_of(CUSTOM)


def test_a_configuration_supplies_the_rest():
    given = file(podMaxBackoffSeconds=30, profiles=[{"schedulerName": "legacy"}])
    configuration = load_configuration(given, policy=policy(ImageLocalityPriority=7))
    assert configuration.file.pod_max_backoff_seconds == 30
    assert [(p.name, p.weights) for p in configuration.profiles] == [
        ("legacy", {"ImageLocality": 7})
    ]
    with pytest.raises(InputError, match=r"profiles\[0\].*a Policy would replace"):
        load_configuration(profile(score=on("ImageLocality")), policy=policy())


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (policy("PodFitsResource"), "predicates[0]: there is no predicate 'PodFitsResource'; did"),
        (policy(Cheapest=1), "priorities[0]: there is no priority 'Cheapest'"),
        (policy(ResourceLimitsPriority=1), "ResourceLimitsPriority has no counterpart"),
        (policy(ImageLocalityPriority=0), "priorities[0].weight"),
        (
            policy(LeastRequestedPriority=1, MostRequestedPriority=1),
            "LeastRequestedPriority and MostRequestedPriority",
        ),
        (
            {"predicates": [custom("Region", serviceAffinity={"labels": ["region"]})]},
            "Region (serviceAffinity) has no counterpart",
        ),
        (
            {"priorities": [custom("Zone", 1, serviceAntiAffinity={"label": "zone"})]},
            "Zone (serviceAntiAffinity) has no counterpart",
        ),
        ({"priorities": [RATIO, RATIO]}, "priorities[1]: only one"),
        ({"predicates": [custom("Empty")]}, "predicates[0].argument: give exactly one"),
        ({"hardPodAffinitySymmetricWeight": 101}, "hardPodAffinitySymmetricWeight"),
        ({"extenders": [{"bindVerb": "a"}, {"bindVerb": "b"}]}, "only one may have a bindVerb"),
        ({"extenders": [{"url": "x"}]}, "extenders[0].url: unknown field"),
        ({"policy.json": "{}"}, "the key policy.cfg"),
        (file(), "kind: must be Policy"),
    ],
)
def test_a_refusal_names_the_cause(document, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        load_configuration(policy=document)


def every_name():
    strategies = ("MostRequestedPriority", "RequestedToCapacityRatioPriority")
    skipped = (*strategies, "NodePreferAvoidPodsPriority")
    return policy(*PREDICATES, **{name: 2 for name in PRIORITIES if name not in skipped})


@pytest.mark.usefixtures("kubernetes_binaries")
@pytest.mark.parametrize("document", [{"kind": "Policy"}, policy(), CUSTOM, every_name()])
def test_kube_scheduler_runs_the_translation(document):
    configuration = load_configuration(policy=document)
    assert kube_scheduler(configuration.document()).enabled == enabled_plugins(configuration)
