"""A job's life in a replay: its row, checkpoints, gangs, deadlines, and the limits on work."""

import pytest

from bayplan import InputError, Simulation
from bayplan._questions.replay import loop
from bayplan.testing import node, nodes
from tests.kubelet.builders import pod, pool, scripted, workload
from tests.replay.helpers import replay, told

HEADER = "name,arrival,duration,cpu,memory,gpu,priority,gang_size,checkpoint_interval,team,topology"
HOUR = 3600


@pytest.fixture
def play(tmp_path):
    def play(cluster, *rows, header=HEADER, plugins=("Coscheduling",)):
        (path := tmp_path / "tasks.csv").write_text("\n".join([header, *rows]))
        sim = Simulation(cluster, path, timed=True, plugins=plugins)
        sim.run()
        history = sim.history()
        return {each.name: each for each in history.jobs}, history

    return play


def test_a_task_without_checkpoints_starts_over(play):
    jobs, _ = play(node("n", gpu=2), "low,0,2h,1,1Gi,2", "high,30m,1h,1,1Gi,1,9")
    low, high = jobs["low"], jobs["high"]
    assert (low.wait, low.completion_time, low.restarts) == (0, 3.5 * HOUR, 1)
    assert (low.gpu_hours, low.gpu_hours_lost, low.state) == (5, 1, "finished")
    assert (high.arrival, high.start, high.end, high.restarts) == (1800, 1800, 5400, 0)


def test_a_task_goes_on_from_its_last_checkpoint_each_time(play):
    rows = "low,0,2h,1,1Gi,2,,,20m", "a,30m,1h,1,1Gi,1,9", "b,135m,1h,1,1Gi,1,9"
    low = play(node("n", gpu=2), *rows)[0]["low"]
    # It loses 10 and then 5 minutes, and stands aside for two hours.
    assert (low.completion_time, low.restarts, low.gpu_hours_lost) == (4.25 * HOUR, 2, 0.5)


@pytest.mark.parametrize(("interval", "lost_minutes"), [("20m", 10), ("", 30), ("Never", 30)])
def test_a_gang_that_loses_a_member_restarts_whole(play, interval, lost_minutes):
    rows = f"gang,0,2h,1,1Gi,2,,3,{interval}", "high,30m,1h,1,1Gi,1,9"
    gang = play(nodes(3, gpu=2), *rows)[0]["gang"]
    assert (gang.pods, gang.gpus, gang.restarts) == (3, 6, 1)
    assert gang.completion_time == 3 * HOUR + 60 * lost_minutes
    assert gang.gpu_hours_lost == 6 * lost_minutes / 60


@pytest.mark.parametrize(("recovery", "resumes"), [("9d", 1800 + 350 + 10), ("1830", 1840)])
def test_a_gang_works_no_further_once_a_node_has_failed(play, recovery, resumes):
    frail = node("frail", gpu=1, annotations=scripted({"failure": "30m", "recovery": recovery}))
    spare = node("spare", gpu=1, annotations=scripted({"arrival": "1m"}))
    jobs, history = play([node("n", gpu=1), frail, spare], "gang,0,31m,1,1Gi,1,,2,20m")
    assert (jobs["gang"].end, jobs["gang"].restarts) == (resumes + 660, 1)
    assert history.summary.finished == 2


def test_a_task_outlasts_any_number_of_preemptions(play):
    urgent = (f"u{i},{i}h,1m,4,1Gi,,9" for i in range(1, 10))
    jobs, history = play(node("n"), "low,0,3d,4,1Gi", *urgent)
    assert (jobs["low"].state, jobs["low"].restarts, history.warnings) == ("finished", 9, ())


def test_a_gang_that_keeps_failing_has_seven_tries_and_a_warning(play):
    header = "name,arrival,duration,cpu,memory,gang_size,memory_usage"
    jobs, history = play(nodes(8), "hog,0,1h,4,1Gi,8,0s=1Gi 1m=99Gi", header=header)
    assert (jobs["hog"].state, jobs["hog"].restarts) == ("failed", 6)
    assert history.warnings == (
        "1 Job failed (its Job has reached its backoff limit): default/job/hog",
    )


def test_teams_are_namespaces_however_they_are_typed(play):
    teams = "nlp", "Team A", "team_a", "研究", "开发"
    rows = (f"t{i % 2},0,1,1,1Gi,,,2,,{team}" for i, team in enumerate(teams))
    _, history = play(nodes(3), *rows)
    assert [each.namespace for each in history.jobs][:3] == ["nlp", "team-a", "team-a"]
    assert len({each.namespace for each in history.jobs}) == 4
    assert {each.state for each in history.jobs} == {"finished"}


def test_gangs_without_a_plugin_are_not_passed_off_as_whole(play):
    _, history = play(nodes(2), "My Gang,0,1,1,1Gi,,,2", plugins=())
    assert any("enable Coscheduling" in each for each in history.warnings)


@pytest.mark.parametrize(
    ("cells", "error"),
    [
        ("0", "gang_size: '0' is not a plain whole number"),
        ("2,0", "checkpoint_interval: '0' could mean all the time or never"),
        ("2,,,same rack", "topology: it names a label of nodes"),
    ],
)
def test_a_bad_cell_is_named(play, cells, error):
    with pytest.raises(InputError, match=f"line 2: {error}"):
        play(nodes(2), f"t,0,1,1,1Gi,,,{cells}")


def test_only_a_job_takes_a_checkpoint_interval():
    with pytest.raises(InputError, match="only a Job's pods"):
        replay(pool(), workload("Deployment", pod("d", script={"checkpoint-interval": "1h"})))
    with pytest.raises(InputError, match="annotation bayplan/checkpoint_interval"):
        replay(pool(), workload("Job", pod("j", script={"checkpoint_interval": "1h"})))


def test_a_pods_deadline_counts_from_its_start():
    first = pod("first", script={"duration": "100"}, cpu=4, active_deadline_seconds=100)
    endless = workload("Job", pod("j", cpu=4, active_deadline_seconds=3 * 86400), backoffLimit=1)
    outcome = replay(pool(), first, endless)
    ends = [(time, what) for time, what, _ in told(outcome, "finished", "timed-out")]
    assert ends == [(100, "finished"), (259300, "timed-out"), (518510, "timed-out")]
    assert [each.state for each in outcome.jobs] == ["finished", "failed"]


@pytest.mark.parametrize(
    ("cpu", "deadline", "state", "end"),
    [
        (1, 29, "failed", 34),
        (1, 30, "finished", 35),
        (1, 10**6, "finished", 35),
        (9, 10**6, "failed", 10**6 + 5),
    ],
)
def test_a_jobs_deadline_counts_from_its_arrival(cpu, deadline, state, end):
    template = pod("j", script={"arrival": "5", "duration": "10"}, cpu=cpu)
    outcome = replay(
        pool(), workload("Job", template, completions=3, activeDeadlineSeconds=deadline)
    )
    assert (outcome.jobs[0].state, outcome.jobs[0].end, outcome.summary.seconds) == (
        state,
        end,
        end,
    )


@pytest.mark.parametrize("duration", ["1", "0"])
def test_completions_without_end_are_refused(duration):
    job = workload("Job", pod("j", script={"duration": duration}), completions=2**31 - 1)
    with pytest.raises(InputError, match=r"Job default/j: .* limit of 1,000,000 pods"):
        replay(pool(), job)
    if duration == "1":
        assert replay(pool(), job, until=20).summary.finished == 20
    else:
        with pytest.raises(InputError, match="limit"):
            replay(pool(), job, until=20)


@pytest.mark.parametrize("fields", [{}, {"node_name": "general-0"}])
def test_any_other_loop_is_cut_off_with_a_warning(monkeypatch, fields):
    monkeypatch.setattr(loop, "_MOST_EVENTS", 50)
    job = workload("Job", pod("j", script={"duration": "0"}, **fields), completions=1000)
    outcome = replay(pool(), job)
    assert outcome.summary.finished < 30
    assert outcome.warnings == ("the replay was cut off at its limit of 50 events",)
