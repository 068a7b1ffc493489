from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayplan
from bayplan import testing
from bayplan._errors import InputError
from tests.kubelet.builders import GI, pod, pool, scripted, workload
from tests.replay.helpers import overgrowth, replay, told

DAY = 86400
TOLERANT = [{"operator": "Exists"}]


def task(name, arrival, duration, **fields):
    return pod(name, script={"arrival": str(arrival), "duration": str(duration)}, **fields)


def story(outcome, *events):
    """With pods named by their workload."""
    return [
        (each.time, each.event, (each.pod or "").partition("/")[2].partition("-")[0], each.node)
        for each in outcome.events
        if each.event in events
    ]


def test_a_pod_outgrows_its_node_and_its_replacement_lands_elsewhere():
    outcome = replay(*overgrowth())
    assert story(outcome, "bound", "pressure", "evicted", "pressure-cleared") == [
        (0, "bound", "growing", "tight-0"),
        (0, "bound", "steady", "tight-0"),
        (10, "pressure", "", "tight-0"),
        (20, "evicted", "growing", "tight-0"),
        (20, "bound", "growing", "roomy-0"),
        (31, "pressure-cleared", "", "tight-0"),
    ]


def test_a_pod_waits_for_pressure_to_lift():
    outcome = replay(pool(), pod("hog", "9Gi"), task("next", 60, 1, cpu=1))
    assert told(outcome, "evicted", "pressure-cleared", "bound")[1:] == [
        (10, "evicted", "hog"),
        (311, "pressure-cleared", "general-0"),
        (311, "bound", "next"),
    ]
    assert "untolerated taint" in next(
        e.message for e in outcome.events if e.event == "unschedulable"
    )


def test_waits_and_utilization():
    tasks = [task(f"t{i}", 0, 100, cpu=4, memory="2Gi") for i in range(4)]
    outcome = replay(pool(), *tasks, until=800)
    summary = outcome.summary
    assert (summary.waits.p50, summary.waits.p90, summary.waits.mean) == (100, 300, 150)
    assert summary.utilization == {"cpu": 0.5, "memory": 0.125, "ephemeral-storage": 0}
    assert (summary.finished, summary.peak_nodes_used, summary.mean_nodes_used) == (4, 1, 0.5)
    first, last = outcome.timeline[0], outcome.timeline[-1]
    assert (first.pods_bound, first.pods_pending, first.memory_used) == (1, 3, 2 * GI)
    assert (last.pods_bound, last.requested["cpu"], last.allocatable["cpu"]) == (0, 0, 4000)


def test_the_timeline_holds_means_so_that_no_spike_is_missed():
    outcome = replay(pool(), pod("spike", "4s=0, 5s=6Gi, 6s=0"), until=1200)
    assert [sample.memory_used for sample in outcome.timeline[:2]] == [round(0.6 * GI), 0]


def test_an_input_without_times_is_one_instant():
    outcome = replay(pool(), pod("fits", cpu=1, memory="1Gi"), pod("huge", cpu=9))
    (sample,) = outcome.timeline
    assert (sample.requested["cpu"], sample.memory_used, sample.pods_pending) == (1000, GI, 1)
    assert "Insufficient cpu" in outcome.pending[0].message
    assert not outcome.fits


def test_preemption_takes_the_youngest_and_its_job_retries_it():
    jobs = [
        workload("Job", task(name, arrival, 1000, cpu=2))
        for name, arrival in (("young", 5), ("old", 0))
    ]
    outcome = replay(pool(), *jobs, task("urgent", 50, 20, cpu=2, priority=9))
    assert [each[:3] for each in story(outcome, "preempted", "arrived", "finished")][2:] == [
        (50, "arrived", "urgent"),
        (50, "preempted", "young"),
        (60, "arrived", "young"),
        (70, "finished", "urgent"),
        (1000, "finished", "old"),
        (1070, "finished", "young"),
    ]


def test_a_budget_counts_the_pods_that_have_come_since_the_start():
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "b"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"a": "b"}}},
    }
    guarded = [task(f"guarded{i}", 1, 99, cpu=4, labels={"a": "b"}) for i in range(2)]
    others = task("other", 1, 99, cpu=4, priority=1), task("urgent", 9, 1, cpu=4, priority=9)
    outcome = replay(pool(count=3), budget, *guarded, *others)
    assert told(outcome, "preempted")[0][2].startswith("guarded")
    outcome = replay(pool(count=2), budget, guarded[0], *others)
    assert told(outcome, "preempted") == [(9, "preempted", "other")]


def test_a_job_runs_to_its_completions():
    outcome = replay(pool(), workload("Job", task("j", 7, 10), parallelism=2, completions=5))
    assert [time for time, *_ in told(outcome, "finished")] == [17, 17, 27, 27, 37]


def test_a_job_gives_up_and_takes_its_other_pods_along():
    template = pod("j", "0s=0, 10s=2Gi", {"duration": "1h"}, limits={"memory": "1Gi"}, cpu=3)
    outcome = replay(pool(), workload("Job", template, parallelism=2, backoffLimit=2))
    assert [(time, what) for time, what, _ in told(outcome, "oom-killed", "job-failed")] == [
        *((5, "oom-killed"), (10, "oom-killed"), (20, "oom-killed"), (20, "job-failed"))
    ]
    assert (outcome.summary.pods, outcome.summary.pending) == (3, 0)


def test_nodes_arrive_with_their_daemons():
    daemons = workload("DaemonSet", pod("agent", cpu=1))
    outcome = replay(pool(annotations={"arrival": "1h"}), daemons, pod("early", cpu=1))
    assert story(outcome, "joined", "bound") == [
        (3600, "joined", "", "general-0"),
        (3600, "bound", "early", "general-0"),
        (3600, "bound", "agent", "general-0"),
    ]
    assert outcome.summary.waits.mean == 1800


def test_a_failed_node_is_noticed_and_loses_its_pods_after_their_toleration():
    frail = testing.node("frail", annotations=scripted({"failure": "1000", "recovery": "2000"}))
    outcome = replay(
        frail,
        pool(annotations={"arrival": "500"}),
        workload("Deployment", pod("web", cpu=1)),
        workload("StatefulSet", pod("db", cpu=1)),
        task("patient", 0, "9d", tolerations=TOLERANT),
    )
    assert [each[:3] for each in story(outcome, "unreachable", "lost", "bound", "finished")][
        3:
    ] == [
        (1050, "unreachable", ""),
        (1350, "lost", "web"),
        (1350, "lost", "db"),
        (1350, "bound", "web"),
        (2000, "bound", "db"),  # only once the old one is known to have stopped
        (2000 + 9 * DAY, "finished", "patient"),  # it began again
    ]
    assert story(outcome, "bound")[3][3] == "general-0"
    assert outcome.timeline[0].nodes_up == pytest.approx(
        2 - 1500 / outcome.timeline[1].time, abs=1e-3
    )


def test_a_loop_of_rejections_takes_time():
    hog = pod("hog", script={"usage.ephemeral-storage": "1Ti"})
    stubborn = pod("stubborn", script={"arrival": "20"}, tolerations=TOLERANT)
    outcome = replay(pool(), hog, workload("Deployment", stubborn))
    assert [time for time, *_ in told(outcome, "rejected")] == [
        20,
        21,
        23,
        27,
        35,
        51,
        83,
        147,
        275,
    ]
    assert told(outcome, "bound")[-1][0] == 531


def test_endless_evictions_end_a_day_after_the_script():
    outcome = replay(pool(), workload("Deployment", pod("leak", "0s=0, 1h=9Gi")))
    assert outcome.summary.seconds == 3600 + DAY
    assert outcome.summary.evicted == 25
    assert "--until" in outcome.warnings[-1]


def test_idle_time_costs_no_cycles():
    cycles = Counter()

    class Counts(bayplan.Plugin):
        def pre_enqueue(self, pod):
            cycles[pod.name] += 1

    objects = pool(), pod("huge", cpu=9), task("late", "1000d", "1000d", cpu=1)
    assert replay(*objects, plugins=[Counts]).summary.seconds == 2000 * DAY
    assert cycles["huge"] <= 8  # and not one every five minutes


def test_the_flush_still_rescues_a_pod_whose_wake_up_was_missed():
    class Deaf(bayplan.Plugin):
        wakes_on = {}

        def filter_node(self, cycle, node):
            return bayplan.Reject("node(s) were not empty") if node.pods else None

    outcome = replay(pool(), task("first", 0, "9d"), task("second", 1, 1), plugins=[Deaf])
    assert 9 * DAY <= told(outcome, "bound")[1][0] <= 9 * DAY + 300


def test_a_script_in_the_wrong_place_is_refused():
    misplaced = workload("Job", pod("j"))
    misplaced["metadata"]["annotations"] = scripted({"arrival": "1h"})
    with pytest.raises(InputError, match=r"Job default/j: .* under spec\.template\.metadata"):
        replay(pool(), misplaced)
    with pytest.raises(InputError, match="Deployment default/d: annotation bayplan/duration"):
        replay(pool(), workload("Deployment", pod("d", script={"duration": "long"})))


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(*(st.integers(0, most) for most in (500, 500, 3, 9, 2))), min_size=4, max_size=12
    ),
    st.integers(1, 600),
)
def test_no_node_is_overbooked_no_pod_is_stranded_and_a_seed_repeats(tasks, failure):
    objects = [pool(count=2, kubelet={}), pool("frail", {"failure": str(failure)})]
    for number, (arrival, duration, cpu, peak, priority) in enumerate(tasks):
        script = {"arrival": str(arrival), "duration": str(duration)}
        template = pod(f"j{number}", f"0=0, 99={peak}Gi", script, cpu=cpu + 1, priority=priority)
        objects.append(workload("Job", template))
    outcome = replay(*objects)
    assert outcome == replay(*objects)
    booked = Counter()
    changes = {"bound": 1, "finished": -1, "evicted": -1, "preempted": -1, "lost": -1}
    changes["oom-killed"] = -1
    for _, event, name, node in story(outcome, *changes):
        booked[node] += changes[event] * (tasks[int(name[1:])][2] + 1)
        assert booked[node] <= 4
    assert outcome.fits
    assert outcome.summary.finished + outcome.summary.failed_jobs == len(tasks)


def test_a_plugin_can_keep_the_queue_in_order_of_arrival():
    class FirstComeFirstServed(bayplan.Plugin):
        def sort_key(self, pod, since):
            return (pod.metadata.creation_timestamp.timestamp(),)

    tasks = [task(f"t{arrival}", arrival, 1000, cpu=4) for arrival in (0, 10, 200, 290)]
    outcome = replay(pool(), *tasks, plugins=[FirstComeFirstServed])
    assert [name for *_, name in told(outcome, "bound")] == ["t0", "t10", "t200", "t290"]


def test_an_input_without_pods_says_so():
    assert replay(pool()).warnings == ("the input has no pods: add workloads, or a CSV of tasks",)
