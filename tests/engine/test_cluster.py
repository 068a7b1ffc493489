"""What the cluster keeps up to date stays true, and stays bounded, in a long-lived process."""

from random import Random

import pytest
from msgspec.structs import replace

from bayplan._cluster import CLUSTER, Cluster, Nodes
from bayplan._objects import ZONE, PodSelector
from tests.engine.rig import node, pod


def cluster_of(*objects):
    cluster = Cluster()
    for each in objects:
        (cluster.confirm if hasattr(each, "demand") else cluster.put_node)(each)
    return cluster, Nodes(cluster)


def test_an_index_on_tolerations_follows_a_running_pod_that_gains_one():
    def tolerated(pod):
        return [each.key for each in pod.spec.tolerations]

    cluster, nodes = cluster_of(node("n"), pod("p", uid="u", nodeName="n"))
    assert nodes.count_by(tolerated, "k").tolist() == [0]
    cluster.confirm(pod("p", uid="u", nodeName="n", tolerations=[{"key": "k"}]))
    assert nodes.count_by(tolerated, "k").tolist() == [1]
    cluster.forget("u")
    assert nodes.count_by(tolerated, "k").tolist() == [0]


@pytest.mark.parametrize(
    ("ask", "kept"),
    [
        (lambda nodes, key: nodes.has_label(key), lambda cluster: cluster._codes),
        (lambda nodes, key: nodes.free(key), lambda cluster: cluster._resources),
        (
            lambda nodes, key: nodes.count(PodSelector.of({key: "x"})),
            lambda cluster: cluster.indexes._by_label,
        ),
        (
            lambda nodes, key: nodes.count_by(lambda pod: pod.labels, key),
            lambda cluster: cluster.indexes._by_key,
        ),
    ],
    ids=["node labels", "resources", "pod labels", "indexes"],
)
def test_names_that_each_job_makes_up_are_not_kept_for_ever(ask, kept):
    cluster, nodes = cluster_of(node("n"), pod("a", labels={"app": "web"}, nodeName="n"))
    web = PodSelector.of({"app": "web"})

    def view():
        columns = nodes.count(web), nodes.free("cpu"), nodes.has_label(ZONE)
        return [column.item() for column in columns]

    assert view() == [1, 3000, False]
    for job in range(1500):
        ask(nodes, f"example.com/job-{job}")
    assert len(kept(cluster)) < 1100
    cluster.confirm(pod("b", labels={"app": "web"}, nodeName="n"))
    cluster.put_node(node("n", labels={ZONE: "z"}))
    assert view() == [2, 2000, True]


def test_counts_per_zone_follow_pods_and_nodes_once_they_are_kept_as_columns():
    web = PodSelector.of({"app": "web"})
    hosts = [node(f"n{i}", labels={ZONE: "ab"[i % 2]}) for i in range(100)]
    pods = [pod(f"p{i}", labels={"app": "web"}, nodeName=f"n{i}") for i in range(100)]
    cluster, nodes = cluster_of(*hosts, *pods)

    def per_zone():
        counts = nodes.count(web, per=ZONE).tolist()
        return {(each.labels[ZONE], count) for each, count in zip(nodes, counts, strict=True)}

    assert per_zone() == {("a", 50), ("b", 50)}
    cluster.forget(pods[0].uid)
    assert per_zone() == {("a", 49), ("b", 50)}
    cluster.put_node(node("n1", labels={ZONE: "a"}))
    assert per_zone() == {("a", 50), ("b", 49)}
    cluster.remove_node("n2")
    assert per_zone() == {("a", 49), ("b", 49)}


def test_an_image_leaves_with_its_last_node_after_that_node_has_changed_rows():
    holder = replace(node("last"), images={"app:1": 100})
    cluster, nodes = cluster_of(node("first"), node("other"), holder)
    cluster.remove_node("first")
    assert nodes.image("app:1")[1] == 1
    cluster.remove_node("last")
    assert nodes.image("app:1") is None


@pytest.mark.parametrize("seed", range(5))
def test_sums_of_requests_equal_a_recount_as_pods_and_nodes_come_and_go(seed):
    random, red = Random(seed), PodSelector.of({"team": "red"})
    cluster, nodes = cluster_of(*(node(f"n{i}", labels={ZONE: "ab"[i % 2]}) for i in range(90)))

    def used(*some):
        return sum(p.request("cpu") for each in some for p in each.pods if red.matches(p))

    for step in range(400):
        name, team = f"n{random.randrange(90)}", random.choice(["red", "red", "blue"])
        fields = {"labels": {"team": team}, "nodeName": name, "priority": step % 2}
        cluster.confirm(pod(f"p{step}", cpu=random.randint(1, 5), **fields))
        if step % 5 == 0:
            cluster.forget(random.choice(list(cluster.pods)))
        if step % 70 == 0:
            cluster.remove_node(name)
        assert nodes.requested_by(red, "cpu").tolist() == [used(each) for each in nodes]
    assert nodes.names.tolist() == [each.name for each in nodes]
    view = nodes.take(nodes.names != "n7")
    view = view.without(view.pods(below_priority=1))
    for per in (ZONE, CLUSTER):
        expected = []
        for changed in view:
            others = [each for each in nodes if each.name != changed.name]
            near = [each for each in others if each.labels.get(per) == changed.labels.get(per)]
            expected.append(used(changed, *near))
        assert view.requested_by(red, "cpu", per=per).tolist() == expected
