"""Replicas in a batch go exactly where they would go one by one, whatever happens meanwhile."""

import pytest

import bayplan
from bayplan._scheduler.batch import Batch
from bench.objects import HOST, ZONE, apart, near, node, node_name, pod, prefer, spread_over, term
from tests.engine.rig import configuration

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
PACKING = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
SMALL_POOL = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["small"]}]}
RULES = {
    "none": {},
    "selector": {"nodeSelector": {"pool": "small"}},
    "node preference": {
        "affinity": {"nodeAffinity": {PREFERRED: [{"weight": 9, "preference": SMALL_POOL}]}}
    },
    "one a node": {"affinity": apart("web")},
    "one a rack": {"affinity": {"podAntiAffinity": {REQUIRED: [term("web", "rack")]}}},
    "one zone": {"affinity": near("web")},
    "together": {"affinity": prefer("podAffinity", "web")},
    "spread": {"topologySpreadConstraints": spread_over("web", ZONE, "DoNotSchedule", 1)},
    "soft spread": {"topologySpreadConstraints": spread_over("web", HOST, "ScheduleAnyway", 1)},
}


def nodes(count):
    made = [
        node(i, cpu=1 + i % 4, memory_gi=2 + i % 7, pool="big" if i % 3 else "small")
        for i in range(count)
    ]
    for index, each in enumerate(made):
        each["metadata"]["labels"]["rack"] = f"rack-{index // 2}"
        if index % 5 == 0:
            each["status"]["images"] = [{"names": ["pause:3.10"], "sizeBytes": 800 * 2**20}]
    return made


def replicas(count, **spec):
    return [pod(f"web-{i}", "web", 300, 400, **spec) for i in range(count)]


@pytest.fixture
def compare(monkeypatch):
    """Plays a story with batches and without, and counts the pods that a batch placed."""
    batched, note_placed = [], Batch.note_placed
    monkeypatch.setattr(Batch, "note_placed", lambda *args: batched.append(note_placed(*args)))

    def play(objects, story=lambda simulation: None, **options):
        results = []
        for reuse in (False, True):
            assert not batched
            with bayplan.Simulation(objects, seed=1, **options) as simulation:
                simulation.nodes._cluster.reuse = reuse
                story(simulation)
                results.append(simulation.run().pods)
        assert results[0] == results[1]
        return len(batched)

    return play


@pytest.mark.parametrize("packing", [False, True])
@pytest.mark.parametrize("rules", RULES)
def test_until_the_cluster_is_full(compare, rules, packing):
    config = configuration(profiles=[{"pluginConfig": [PACKING] * packing}])
    assert compare(nodes(40) + replicas(330, **RULES[rules]), config=config) > 10


@pytest.mark.parametrize("rules", RULES)
def test_when_only_a_sample_of_the_nodes_is_scored(compare, rules):
    config = configuration(percentageOfNodesToScore=10)
    assert compare(nodes(400) + replicas(200, **RULES[rules]), config=config) > 100


def test_with_a_host_port(compare):
    pods = replicas(50)
    for each in pods:
        each["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    assert compare(nodes(40) + pods) > 30


def test_with_taints_that_discourage(compare):
    """The score of one taint depends on whether a node with two still has room."""
    cluster = nodes(40)
    for index, each in enumerate(cluster):
        keys = "abcdefgh" if index == 0 else "a" * (index % 2)
        each["spec"]["taints"] = [{"key": key, "effect": "PreferNoSchedule"} for key in keys]
    full = pod("old", "old", 900, nodeName=node_name(0))
    assert compare([*cluster, full, *replicas(300)]) > 100


def test_with_a_preference_whose_best_nodes_fill_up(compare):
    """The lesser preference counts for little, until the greater one has no node left."""
    first = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node_name(3)]}]}
    wishes = [{"weight": 100, "preference": first}, {"weight": 1, "preference": SMALL_POOL}]
    pods = replicas(100, affinity={"nodeAffinity": {PREFERRED: wishes}})
    assert compare(nodes(40) + pods) > 50


def service():
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "web"},
        "spec": {"selector": {"app": "web"}},
    }


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s.add(service()),
        lambda s: s.add(node(99, cpu=64, memory_gi=256)),
        lambda s: s.add(pod("other", "other", 2500, nodeName=node_name(7))),
        lambda s: s.patch("Node", node_name(3), {"spec": {"unschedulable": True}}),
        lambda s: s.remove("Node", node_name(3)),
        lambda s: s.remove("Pod", "web-2"),
        lambda s: s.explain("web-100"),
        lambda s: s.fork().run(),
    ],
    ids=["service", "node", "pod", "cordon", "node gone", "pod gone", "explain", "fork"],
)
def test_a_change_in_the_middle_is_seen(compare, change):
    def story(simulation):
        for _ in range(20):
            simulation.step()
        change(simulation)

    assert compare(nodes(40) + replicas(150), story) > 100


def test_a_users_plugin_is_asked_about_every_pod(compare):
    class NotTwiceInAZone(bayplan.Plugin):
        def __init__(self):
            self._last = ""

        def filter_node(self, cycle, node):
            return bayplan.Reject("its turn is over") if node.labels[ZONE] == self._last else None

        def score_node(self, cycle, node):
            return (len(cycle.pod.name) * int(node.name[-2:])) % 50

        def reserve(self, cycle, node):
            self._last = node.labels[ZONE]

    assert compare(nodes(40) + replicas(330), plugins=[NotTwiceInAZone]) > 100
