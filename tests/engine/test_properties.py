"""Short cuts must be invisible. The clusters come from the recorded parity cases."""

from functools import cache
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan._framework import Cycle
from bayplan._objects import POD
from bayplan._questions.simulate import simulate
from bench.workloads import WORKLOADS
from tests.engine.rig import configuration
from tests.worlds import world_of
from tools.parity import casefile

SUITES = ("affinity", "spread", "nodes", "resources", "preemption", "volumes", "mixed", "devices")
CASES = casefile.find([casefile.RECORDED / suite for suite in SUITES])


def cluster_of(items, config=None, seed=0):
    cluster = {"apiVersion": "v1", "kind": "List", "items": items}
    return world_of(cluster, config=config, seed=seed)


@cache
def recorded(path):
    """Without terminating pods or empty spread selectors, which upstream counts one way in the
    cluster and another in a hypothesis, and without nominations, which a test makes itself."""
    case = casefile.read(path)
    items = [
        each for each in case["cluster"]["items"] if "deletionTimestamp" not in each["metadata"]
    ]
    for each in items:
        each.get("status", {}).pop("nominatedNodeName", None)
        for constraint in each.get("spec", {}).get("topologySpreadConstraints", ()):
            if constraint.get("labelSelector") == {}:
                del constraint["labelSelector"]
    return items, case["config"]


def reasons(world, pod, name, view=None):
    scheduler = world.scheduler
    profile, cycle = scheduler.profiles[pod.spec.scheduler_name], Cycle(pod, dry_run=True)
    nodes = profile.plugins["PrioritySort"].handle.nodes
    if hasattr(profile.pre_filter(cycle, nodes), "resolvable"):
        return None
    cycle._skipped.discard("InterPodAffinity")  # Upstream skips it even for nominated rivals.
    verdict = profile.filter(cycle, nodes if view is None else view(nodes), thorough=True)
    here = verdict.nodes.named([name])
    return {each.reason for each in verdict.rejections if (each.where & here).any()}


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(CASES), st.randoms(use_true_random=True))
def test_filtering_a_hypothesis_equals_filtering_a_cluster_rebuilt_that_way(path, rng):
    items, config = recorded(path)
    world = cluster_of(items, config)
    cluster = world.scheduler.cluster
    node = rng.choice([each for each in cluster.nodes if each.pods] or cluster.nodes)
    # Pods go from every node at once, and yet each node's answer is its own case.
    gone = {uid for uid in sorted(cluster.pods) if rng.random() < 0.6}
    pending = world.pending_pods()
    added = rng.choice([each for each in pending if not each.spec.resource_claims] or [None])
    added = added if rng.random() < 0.5 else None

    def suppose(nodes):
        pods = nodes.pods(below_priority=2**40)
        view = nodes.without(pods, np.array([pod.uid in gone for pod in pods], np.bool_))
        if added:
            nominations = type(world.scheduler.nominations)(cluster)
            nominations.put(added, node.name)
            lowest = POD.convert({"metadata": {"name": "x"}, "spec": {"priority": -(2**31)}})
            _, view = nominations.ahead_of(lowest, view)
        return view

    left = {pod.uid for pod in node.pods} & gone
    changed = [each for each in items if each["metadata"].get("uid") not in left]
    for index, each in enumerate(changed):
        if added and each["metadata"].get("uid") == added.uid:
            changed[index] = each | {"spec": each["spec"] | {"nodeName": node.name}}
    rebuilt = cluster_of(changed, config)
    for pod in pending:
        if pod is not added:
            supposed = reasons(world, pod, node.name, suppose)
            assert supposed == reasons(rebuilt, pod, node.name), pod.key


@pytest.mark.parametrize("percentage", [100, 0])
@pytest.mark.parametrize("name", WORKLOADS)
def test_reuse_changes_no_placement_of_a_workload(name, percentage):
    items = WORKLOADS[name](150).as_list()["items"]
    assert_reuse_is_invisible(items, configuration(percentageOfNodesToScore=percentage), seed=3)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(CASES + casefile.find([casefile.RECORDED / "config"])), st.integers(0, 99))
def test_reuse_changes_no_placement_of_replicas_of_recorded_pods(path, seed):
    items, config = recorded(path)
    pending = [each for each in items if each["kind"] == "Pod" and not each["spec"].get("nodeName")]
    replicas = [
        each | {"metadata": each["metadata"] | {"name": f"copy-{i}-{n}", "uid": f"copy-{i}-{n}"}}
        for i, each in enumerate(Random(seed).sample(pending, min(len(pending), 3)))
        for n in range(25)
    ]
    assert_reuse_is_invisible(items + replicas, config, seed)


def assert_reuse_is_invisible(items, config, seed):
    def placements(reuse):
        world = cluster_of(items, config, seed)
        world.scheduler.cluster.reuse = reuse
        result = simulate(world)
        return result.pods, result.preempted

    assert placements(True)[0]
    assert placements(True) == placements(False)
