"""examples/gpu_sharing: the books of each device, the policies, and the script."""

import importlib
import re
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import pytest

from bayplan import Plugin, Reject
from bayplan.testing import Sandbox, node, pod, profile

FOLDER = Path(__file__).parents[2] / "examples" / "gpu_sharing"
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(FOLDER)
    policies, share, openb = map(importlib.import_module, ("gpu_policies", "gpu_share", "openb"))

SHAPES = [
    policies.Shape(4000, 470, 5),
    policies.Shape(2000, 320, 3, ("T4",)),
    policies.Shape(8000, 1000, 4),
    policies.Shape(16000, 2000, 1),
    policies.Shape(8000, 0, 2),
]


def host(name, gpus):
    return node(name, cpu=64, resources={share.MILLI: 1000 * gpus})


def task(name, milli, devices=None, **fields):
    annotations = devices and {share.DEVICES: devices}
    return pod(name, resources={share.MILLI: milli}, annotations=annotations, **fields)


def cluster(*objects, plugins=()):
    return Sandbox(*objects, plugins=[share.GpuShare, *plugins])


def test_shares_are_counted_by_device_and_not_by_node():
    running = task("a", 600, "0", node="n"), task("b", 700, "1", node="n")
    sim = cluster(host("n", 2), running, task("wide", 500), task("slim", 300), task("odd", 1500))
    assert sim.explain("wide").nodes[0].blockers[0].detail == "idle on each GPU: [400, 300]"
    sim.run()
    assert (sim.where()["wide"], sim.pod("slim").annotations[share.DEVICES]) == (None, "1")
    assert "part of one GPU, or whole ones" in sim.placement("odd").message
    sim.remove("Pod", "a")
    assert sim.step().node == "n"
    assert sim.pod("wide").annotations[share.DEVICES] == "0"


@pytest.mark.parametrize("gpus", [0, 1])
def test_nodes_with_no_gpu_or_only_one_can_be_scored(gpus):
    sim = cluster(host("a", gpus), host("b", gpus), pod("p", cpu=1))
    sim.run()
    assert sim.where() == {"p": "a"}


def test_a_device_comes_back_when_a_later_plugin_refuses():
    class Veto(Plugin):
        def permit(self, cycle, node):
            return Reject("no") if cycle.pod.name == "first" else None

    sim = cluster(host("n", 1), task("first", 1000), task("second", 1000), plugins=[Veto])
    sim.run()
    assert sim.where() == {"first": None, "second": "n"}


def test_preemption_clears_one_device_rather_than_the_same_amount_from_two():
    low = [task(f"low-{i}", 500, str(i % 2), node="n", priority=i) for i in range(4)]
    sim = cluster(host("n", 2), low, task("vip", 1000, priority=9))
    assert sorted(sim.run().preempted) == ["default/low-0", "default/low-2"]
    assert sim.pod("vip").annotations[share.DEVICES] == "0"


def test_fragments_are_those_of_the_definition():
    def fragments(cpu, model, idle, shape):
        count, each = policies.parts(shape.gpu)
        fits = cpu >= shape.cpu and sum(left >= each for left in idle) >= count
        if shape.gpu and fits and (model in shape.models or not shape.models):
            return sum(left for left in idle if left < each)
        return sum(idle)

    fgd, random = policies.Fgd(SHAPES), Random(0)
    for _ in range(100):
        cpu, model = random.randrange(0, 20000, 2000), random.choice(["T4", "V100"])
        idle = random.choices([0, 60, 320, 470, 530, 1000], k=3)
        expected = sum(s.frequency * fragments(cpu, model, idle, s) for s in SHAPES) / 15
        room = policies.Room(*map(np.array, ([cpu], [fgd.code_of(model)], [idle])))
        assert fgd.fragments(room)[0] == pytest.approx(expected)


@pytest.mark.parametrize("policy", policies.POLICIES)
def test_no_device_is_overbooked_as_pods_and_nodes_come_and_go(policy):
    args = {"policy": policy, "shapes": [vars(shape) for shape in SHAPES]}
    sim = Sandbox(host("n0", 1), config=profile({"GpuShare": args}), plugins=[share.GpuShare])
    random, asked = Random(1), {}
    for turn in range(1, 80):
        if turn % 20 == 0:
            sim.add(host(f"n{turn}", turn // 10))
        asked[f"t{turn}"] = milli = random.choice([320, 470, 810, 1000, 2000])
        sim.add(task(f"t{turn}", milli, priority=random.randrange(2)))
        if turn % 3 == 0:
            sim.remove("Pod", random.choice([*sim.where()]))
        sim.run()
        used = Counter()
        for name, home in sim.where().items():
            for device in sim.pod(name).annotations[share.DEVICES].split(",") if home else ():
                used[home, device] += min(asked[name], 1000)
        assert max(used.values(), default=0) <= 1000
    assert sum(used.values()) == sim.nodes.requested(share.MILLI).sum() > 10_000


def test_the_script_reads_a_trace_and_resamples_it_until_the_cluster_is_full(tmp_path, capsys):
    hosts = "sn,cpu_milli,memory_mib,gpu,model\na,64000,9000,2,T4\nb,64000,9000,2,P100\n"
    (tmp_path / openb.NODES).write_text(hosts)
    (tmp_path / openb.TASKS.format("default")).write_text(
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\nx,1000,100,1,300,T4|V100\n"
    )
    openb.main([str(tmp_path), "--seed", "0"])
    # Three shares fit each of the two T4s.
    assert re.findall(r"mean: (\S+)", capsys.readouterr().out) == 3 * ["45.00%"]
    bare = tmp_path / openb.TASKS.format("bare")
    bare.write_text("name,cpu_milli,memory_mib,num_gpu,gpu_milli\nx,1000,100,2,1000\n")
    for tasks in ("bare", str(bare)):
        openb.main([str(tmp_path), "--seed", "0", "--tasks", tasks])
        assert re.findall(r"mean: (\S+)", capsys.readouterr().out) == 3 * ["100.00%"]
    with pytest.raises(SystemExit):
        openb.main([str(tmp_path / "elsewhere")])
    assert "cannot read the trace: FileNotFoundError" in capsys.readouterr().err
