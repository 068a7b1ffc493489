"""Scripts and outages on the real API server, controller manager and kube-scheduler."""

import signal

import pytest

from bayplan._questions.steps import Cordon, SteerPod
from bayplan._report.script import script
from tests.kubelet.builders import pod, pool, workload
from tools.controlplane import wait_for
from tools.stories import outages, plans
from tools.stories.ending import is_unschedulable, name
from tools.stories.generate import generate
from tools.stories.record import Performance
from tools.stories.stage import staged
from tools.stories.story import Story, manifest

SEEDS = {"plain": 13, "steered": 5, "rolling": 40}


def story_of(seed, nodes, **workloads):
    story = Story(seed)
    story.pools = [pool(story.name("n"), count=nodes, zones=["a"], labels=story.node_selector)]
    story.setting = [manifest("v1", "Namespace", story.name("shop"))]
    for app, (kind, replicas, fields) in workloads.items():
        template = pod(app, **fields)
        template["spec"]["nodeSelector"] = story.node_selector
        story.workloads.append(workload(kind, template, replicas=replicas))
        story.workloads[-1]["metadata"]["namespace"] = story.name("shop")
    outages.in_own_region(story)
    return story


FULL = story_of(900, 2, web=("Deployment", 2, {"cpu": 3}))
FAILING = story_of(901, 2, web=("Deployment", 2, {}), db=("StatefulSet", 2, {}))
MOSTLY_FAILING = story_of(902, 4, web=("Deployment", 4, {"cpu": 1}))


@pytest.fixture(scope="module")
def scene(kubernetes_binaries):
    stories = {seed: generate(seed) for seed in SEEDS.values()}
    every = [*stories.values(), FULL, FAILING, MOSTLY_FAILING]
    with staged(every) as stage:
        performance = Performance(stage, every, print, patience=0)
        performance.prepare()
        yield stage, stories, performance.dump()


def test_a_generated_plan_of_each_kind_is_carried_out_without_harm(scene):
    stage, stories, dumps = scene
    found = {k: plans.Plan.of(k, stories[s], dumps[s], stage.plane.dir) for k, s in SEEDS.items()}
    assert all(found.values())
    runs = plans.carry_out(stage, list(found.values()))
    assert [(run.problems, run.evictions > 0) for run in runs] == [([], True)] * 3


def test_a_script_that_is_stopped_takes_off_its_taints_and_cordons(scene):
    stage, _, dumps = scene
    first, second = dumps[FULL.seed].pods()
    source, full = first["spec"]["nodeName"], second["spec"]["nodeName"]
    stage.plane.call("PATCH", f"/api/v1/nodes/{full}", {"spec": {"unschedulable": True}})
    steps = Cordon((source, full)), SteerPod(FULL.name("shop"), name(first), source, full)
    process = plans.start_script(stage, FULL, script(steps))
    wait_for(lambda: any(map(is_unschedulable, stage.mirror.of(FULL.seed).pods())))
    assert "bayplan/steering" in str(stage.plane.get("Node", source)["spec"])
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 1 and "stopped at step 2 of 2" in stage.plane.log(FULL.name("plan"))
    specs = {name(node): node["spec"] for node in stage.plane.items("Node")}
    assert "bayplan/steering" not in str(specs)
    assert [node for node in (source, full) if specs[node].get("unschedulable")] == [full]


def test_outages_end_as_foretold(scene):
    stage, _, dumps = scene
    (one, *_) = outages.foretell(stage, dumps[FAILING.seed], "node")
    most = dumps[MOSTLY_FAILING.seed]
    for node in most.of_kind("Node")[:3]:
        node["metadata"]["labels"]["rack"] = "lost"
    (rack,) = outages.foretell(stage, most, "rack")
    scenarios = {MOSTLY_FAILING.seed: rack, FAILING.seed: one}
    outages.fail(stage, [*rack["nodes"], *one["nodes"]])

    def counts():
        found = (outages.counts(s, scenarios[s], dumps[s], stage.mirror.of(s)) for s in scenarios)
        return {(each.seed, each.workload): each[3:] for of_story in found for each in of_story}

    # By the time that the one node's pod is replaced, the rack's would have been evicted too.
    wait_for(lambda: counts()[FAILING.seed, "web"] == (2, 2))
    stage.settle(scenarios, 0, lambda *_: True)
    assert counts() == {(901, "web"): (2, 2), (901, "db"): (1, 1), (902, "web"): (1, 1)}
