"""`bayplan drain --batch`, and `-o script` as far as it can be seen without a cluster."""

import subprocess

import pytest

from bayplan._objects import ZONE
from bayplan._questions.drain import rolling
from bayplan._questions.steps import AddNodes, Cordon, SteerPod
from bayplan._report.script import script
from bayplan.testing import node

from .builders import apart, budget, claim, dumped, mounting, running, volume, workload

ROLL = "drain -l pool=old --batch"


def old(names, cpu=4):
    """`a1` is in zone `a`."""
    return [node(name, cpu=cpu, labels={"pool": "old", ZONE: name[0]}) for name in names.split()]


def one_on_each(app, names, **fields):
    return [running(f"{app}-{name}", name, **fields) for name in names.split()]


@pytest.mark.parametrize(
    ("batch", "fields", "least"),
    [
        (1, {"cpu": 1}, 0),
        (1, {"cpu": 3}, 1),
        (3, {"cpu": 3}, 3),
        (2, {"cpu": 1, "affinity": apart("web")}, 2),
        (9, {"cpu": 1}, 1),
    ],
)
def test_it_finds_the_least_surge_and_one_less_sticks(ask, batch, fields, least):
    cluster = old("a1 a2 a3 a4"), one_on_each("web", "a1 a2 a3 a4", **fields)
    answer = ask(f"{ROLL} {batch}", *cluster).json
    assert (answer["safe"], answer["surge"], answer["isLeast"]) == (True, least, True)
    added = [name for step in answer["steps"] for name in step["nodes"] if "selector" in step]
    assert len(added) == 4 and len(answer["batches"][0]["added"]) == least
    if least:
        reply = ask(f"{ROLL} {batch} --surge {least - 1}", *cluster)
        assert (reply.status, reply.json["stuckAt"], reply.json["steps"]) == (1, 1, [])
        assert reply.json["blockers"][0]["reason"] == "Unschedulable"


def test_ctrl_c_gives_the_least_surge_so_far(ask, monkeypatch):
    def play(world, batches, twins, surge, number, real=rolling._RollingRun):
        if surge == 1:
            raise KeyboardInterrupt
        return real(world, batches, twins, surge, number)

    monkeypatch.setattr(rolling, "_RollingRun", play)
    answer = ask(f"{ROLL} 1", old("a1 a2 a3"), one_on_each("web", "a1 a2 a3", cpu=3)).json
    assert (answer["safe"], answer["surge"], answer["isLeast"]) == (True, 3, False)


def test_it_names_the_batch_that_sticks_and_a_new_node_is_in_the_zone_of_the_old(ask):
    db = running("db-0", "b1", cpu=2, kind="StatefulSet", volumes=mounting("data"))
    cluster = old("a1 a2 b1"), db, claim("data", "disk"), volume("disk", ZONE, "b")
    stuck = ask(f"{ROLL} 1 --surge 0", *cluster).json
    assert (stuck["stuckAt"], stuck["batches"][2]["nodes"]) == (3, ["b1"])
    assert {each["reason"] for each in stuck["blockers"]} == {"Unschedulable", "PinnedVolume"}
    steps = ask(f"{ROLL} 1", *cluster).json["steps"]
    assert [step.get("selector") or step["nodes"] for step in steps[-3:]] == [
        *(f"{ZONE}=b", ["b1"], ["b1"])
    ]


def test_a_pod_that_moves_twice_keeps_its_name_and_uses_up_its_jobs_limit(ask):
    job = dumped(workload("Job", "task", more={"backoffLimit": 1}))
    pods = running("task-x", "a1", cpu=1, kind="Job"), running("web-1", "a2", cpu=2)
    stuck = ask(f"{ROLL} 1 --surge 0", old("a1 a2"), job, *pods).json
    assert stuck["stuckAt"] == 2
    assert [(each["reason"], each["pods"]) for each in stuck["blockers"]] == [
        ("Job", ["default/task-x"])
    ]
    assert [move["fromNode"] for move in stuck["pods"] if move["name"] == "task-x"] == ["a1", "a2"]


def test_a_batch_takes_no_more_from_a_budget_than_it_allows_if_it_can(ask):
    pods = one_on_each("web", "a1 a2") + one_on_each("api", "a3 a4")
    budgets = [budget(app, app, minAvailable=1) for app in ("web", "api")]
    answer = ask(f"{ROLL} 2", old("a1 a2 a3 a4"), pods, budgets).json
    assert [each["nodes"] for each in answer["batches"]] == [["a1", "a3"], ["a2", "a4"]]


def test_no_surge_helps_against_a_budget_and_the_script_only_fails(ask):
    cluster = old("a1 a2"), running("web-1", "a2"), budget("web", "web", minAvailable=1)
    text = ask(f"{ROLL} 1 -o text", *cluster).out
    assert "sticks at batch 2: a PodDisruptionBudget blocks it" in text
    reply = ask(f"{ROLL} 1 -o script", *cluster)
    assert reply.status == 1 and "kubectl" not in reply.out
    assert subprocess.run(["bash"], input=reply.out, text=True, capture_output=True).returncode == 1


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--surge 1", "--surge needs --batch"),
        ("--batch 0", "--batch"),
        ("--batch 1 --surge -1", "--surge"),
    ],
)
def test_bad_counts_are_refused(ask, flags, error):
    reply = ask(f"drain a1 {flags}", old("a1"))
    assert reply.status == 2 and error in reply.err


@pytest.mark.parametrize("has_empty_dir", [True, False])
def test_a_script_deletes_local_data_only_if_the_plan_has_seen_it(ask, has_empty_dir):
    volumes = [{"name": "scratch", "emptyDir": {}}] * has_empty_dir
    out = ask("drain a1 -o script", old("a1 a2"), running("web-1", "a1", volumes=volumes)).out
    assert f"drain --delete-emptydir-data={str(has_empty_dir).lower()} a1\n" in out


def test_names_stay_text_in_a_script(tmp_path):
    name = "it's $(touch ran) `touch ran`; touch ran *"
    steps = Cordon((name,)), AddNodes(("new",), name), SteerPod(name, f"{name}\n\x1b", name, "new")
    text = script(steps, [f"--context={name}"])
    # The steps print their arguments instead of running.
    dry = """step() { printf '%s\\n' "${@:3}"; arrived=(real); }; expect_nodes() { :; }; plan"""
    argv = ["bash", "-c", text.replace('\nmain "$@"', dry)]
    lines = subprocess.check_output(argv, cwd=tmp_path, text=True).splitlines()
    assert lines == [name, "1", name, name, f"{name}\\n\\x1b", name, "real"]
    assert not list(tmp_path.iterdir())
