"""What the cluster keeps up to date stays true, and stays bounded, in a long-lived process."""

import pytest
from msgspec.structs import replace

from bayplan._cluster import Cluster, Nodes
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
    assert nodes.holding(tolerated, "k").tolist() == [0]
    cluster.confirm(pod("p", uid="u", nodeName="n", tolerations=[{"key": "k"}]))
    assert nodes.holding(tolerated, "k").tolist() == [1]
    cluster.forget("u")
    assert nodes.holding(tolerated, "k").tolist() == [0]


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
            lambda nodes, key: nodes.holding(lambda pod: pod.labels, key),
            lambda cluster: cluster.indexes._holding,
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
