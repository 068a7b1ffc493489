import csv
import json
import re
from pathlib import Path

import pytest
import yaml

from bayplan._cli import main
from bayplan._questions.replay import loop
from bayplan._report.blocks import Chart
from bayplan._report.replay import replay_figures, replay_report
from tests import manual
from tests.kubelet.builders import pod, pool
from tests.replay.helpers import replay

EXAMPLES = Path(__file__).parents[2] / "examples"
TASKS = """\
name,arrival,duration,cpu,memory,gpu,priority,memory_usage
a,0,1.5h,3,1Gi,,,
b,90.5,60,1.5,512Mi,1,-1,
c,2h,10m,500m,1Gi,0,0,0s=1Gi 100s=10Gi
"""
BROKEN_PLUGIN = """\
import bayplan

class Broken(bayplan.Plugin):
    def score(self, cycle, nodes):
        return 101
"""
OPENB_NODES = """\
sn,cpu_milli,memory_mib,gpu,model
plain,32000,262144,0,
small,64000,262144,1,T4
"""
OPENB_TASKS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,\
scheduled_time
x,1000,1024,1,500,T4|A10,LS,Running,0,130,30
y,1000,1024,1,400,,BE,Pending,10,60,
z,1000,1024,1,1000,V100,BE,Failed,10,60,10
"""


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Keywords are files to write and replay. The answer is the status, the output, the errors."""
    monkeypatch.chdir(tmp_path)

    def run(*flags, command="replay", **files):
        for name, content in files.items():
            path = Path(f"{name}.{'yaml' if isinstance(content, list) else 'csv'}")
            content = yaml.dump_all(content) if isinstance(content, list) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            flags = (*flags, "-f", str(path))
        return main([command, *flags]), *capsys.readouterr()

    return run


def with_tasks(run, tasks):
    nodes = [pool(capacity={"cpu": 4, "memory": "8Gi", "nvidia.com/gpu": 1})]
    return run("-o", "json", nodes=nodes, tasks=tasks)


def times(out, event):
    events = json.loads(out)["events"]
    return [(each["time"], each["pod"][8:]) for each in events if each["event"] == event]


def test_a_list_of_tasks(run):
    status, out, err = with_tasks(run, TASKS)
    assert status == 0
    assert err == "warning: 1 Job failed (its Job has reached its backoff limit): default/job/c\n"
    assert times(out, "finished") == [(5400, "a"), (5460, "b")]
    assert times(out, "evicted")[0] == (7280, "c")
    summary = json.loads(out)["summary"]
    assert (summary["evicted"], summary["failedJobs"]) == (7, 1)


@pytest.mark.parametrize(
    "saved",
    [
        TASKS.replace(",", ";").replace(".5", ",5"),
        TASKS.replace(",", "\t").encode("utf-16"),
        TASKS.replace("\n", "\r\n").encode("utf-8-sig"),
        ("Tâches, mars\n\n" + TASKS.replace("\n", "\n,,,,,,,\n")).encode("cp1252"),
        TASKS.replace("90.5", "9.05E+01").replace("-1", "\N{MINUS SIGN}1"),
        "sep=;\n" + TASKS.replace(",", " ; "),
        TASKS.replace("name,arrival", "NAME,Arrival").replace("memory_usage", "Memory Usage"),
        TASKS.replace("\nc,", "\n" + TASKS.partition("\n")[0] + "\nc,").replace(",,,", ""),
    ],
    ids=["german", "utf-16", "bom", "titled", "typeset", "sep", "headings", "pasted"],
)
def test_as_spreadsheets_save_it(run, saved):
    assert with_tasks(run, saved) == with_tasks(run, TASKS)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ("", "tasks.csv: this file is empty"),
        ("a,b\n1,2\n", "no row names the columns"),
        (TASKS.replace("duration", "length"), "line 1: the header lacks duration"),
        (TASKS.replace("gpu", "CPU"), "has cpu more than once"),
        (TASKS.partition("\n")[0], "no rows below the header"),
        (TASKS.replace("512Mi", "512"), "line 3: memory: '512' is 512 bytes"),
        (TASKS.replace("90.5", ""), "line 3: arrival: is empty"),
        (TASKS.replace("90.5", "0:01:30"), "line 3: arrival: '0:01:30' is not a time"),
        (TASKS.replace("90.5", "1700000000"), "from the start of the replay, not from 1970"),
        (TASKS.replace("90.5", '"1,200"'), "could be thousands or a fraction"),
        (TASKS.replace("90.5", '"1,200s"'), "could be thousands or a fraction"),
        (TASKS.replace("512Mi", '"2,048Mi"'), "could be thousands or a fraction"),
        (TASKS.replace("90.5", "1.200").replace(",", ";"), "could be thousands or a fraction"),
        (TASKS.replace("1Gi 100s", "1Gi,100s"), "line 4: there are more cells than columns"),
        (TASKS.replace("\nb,", "\na,"), "line 3: a is named already, at tasks.csv, line 2"),
        (TASKS.replace("Mi,1,", "Mi,0.5,"), "gpu: '0.5' is not a plain whole"),
        (TASKS.replace("-1", "2.000"), "priority: '2.000' is not a plain whole"),
        (TASKS + "Total,1,1,1,1Gi\n", "line 5: this looks like a row of totals"),
        (TASKS + 'd,"1', "unexpected end of data"),
    ],
    ids=range(19),
)
def test_a_bad_table_is_refused_with_its_cause(run, tasks, message):
    status, out, err = with_tasks(run, tasks)
    assert (status, out) == (2, "")
    assert message in err


def test_a_column_that_is_not_read_is_named(run):
    assert "ignoring priorty" in with_tasks(run, TASKS.replace("priority", "priorty"))[2]


def test_a_warning_about_a_task_names_its_file(run):
    assert "warning: tasks.csv" in with_tasks(run, TASKS.replace("\nb,", "\nJob_B,"))[2]


def test_openb_counts_a_shared_gpu_as_whole_and_says_so(run):
    status, out, err = run("-o", "json", nodes=OPENB_NODES, tasks=OPENB_TASKS)
    assert times(out, "finished") == [(100, "x"), (150, "y")]
    assert (status, [each["name"] for each in json.loads(out)["pending"]]) == (1, ["z"])
    assert "2 tasks ask for a share of a GPU, which counts as a whole one" in err
    assert all(warning in err for warning in json.loads(out)["warnings"])
    assert len(json.loads(out)["warnings"]) == 2


def test_openb_with_a_plugin_that_shares_gpus(run):
    plugin = str(EXAMPLES / "gpu_sharing" / "gpu_share.py")
    flags = "-o", "json", "--plugin", plugin, "--gpu-shares", "example.com/gpu-milli"
    _, out, err = run(*flags, nodes=OPENB_NODES, tasks=OPENB_TASKS)
    assert times(out, "finished") == [(60, "y"), (100, "x")]
    assert "counts as a whole" not in err


def test_names_stay_text_in_every_output(run):
    name = "=<b>[red]\x1b"
    objects = [pool(), pod("hog", "9Gi", namespace=name)]
    _, text, _ = run("--events", "events.csv", cluster=objects)
    assert "=<b>[red]\\x1b/hog" in text
    assert "1 eviction" in text
    rows = list(csv.reader(Path("events.csv").read_text().splitlines()))
    assert rows[0] == ["time", "event", "pod", "node", "message"]
    assert rows[4][:4] == ["10", "evicted", "'=<b>[red]\\x1b/hog", "general-0"]
    _, page, _ = run("-o", "html", cluster=objects)
    assert "=&lt;b&gt;[red]\\x1b/hog" in page
    assert page.count("<svg") == 6


def test_events_never_overwrite_an_input(run):
    status, _, err = run("--events", "./tasks.csv", nodes=[pool()], tasks=TASKS)
    assert (status, Path("tasks.csv").read_text()) == (2, TASKS)
    assert "one of the inputs" in err


def test_events_never_overwrite_a_plugin(run):
    Path("mine.py").write_text(BROKEN_PLUGIN)
    status, _, err = run("--events", "mine.py", "--plugin", "mine.py", nodes=[pool()], tasks=TASKS)
    assert (status, Path("mine.py").read_text()) == (2, BROKEN_PLUGIN)
    assert "one of the inputs" in err


def test_an_events_file_that_cannot_be_written_is_refused_before_the_replay(run, monkeypatch):
    monkeypatch.setattr(loop, "replay", lambda *_: pytest.fail("the replay began"))
    status, _, err = run("--events", "absent/events.csv", nodes=[pool()], tasks=TASKS)
    assert (status, err) == (2, "error: --events absent/events.csv: No such file or directory\n")


def test_what_is_not_there_is_null_and_not_zero(run):
    objects = [pool(), pod("huge", cpu=99)]
    answer = json.loads(run("-o", "json", cluster=objects)[1])
    assert answer["summary"]["waits"] is None
    assert [each["node"] for each in answer["events"]] == [None, None]
    assert "Waits" not in run(cluster=objects)[1]
    assert run("-o", "html", cluster=objects)[0] == 1


@pytest.mark.parametrize("flags", [[], ["--replay"]])
def test_compare_tells_a_broken_plugin_from_a_poor_one(run, flags):
    Path("mine.py").write_text(BROKEN_PLUGIN)
    objects = [pool(count=2), pod("p")]
    status, out, _ = run("mine.py", *flags, "-o", "json", command="compare", cluster=objects)
    (warning,) = json.loads(out)["warnings"]
    assert status == 1
    assert warning.startswith("mine.py: 3 scheduling attempts ended in an error")
    assert 'default/p: running Score plugin "Broken"' in warning


def test_waits_that_leave_pods_out_are_not_marked_as_the_best():
    def merits(*pods):
        figures = replay_figures(replay(pool(), *pods))
        return {each.merit for each in figures if each.label.endswith("wait")}

    assert merits(pod("fits")) == {0}
    assert merits(pod("fits"), pod("huge", cpu=99)) == {None}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "tasks.csv: a CSV file is read only with --replay"),
        (["--until", "1h"], "--until and --gpu-shares need --replay"),
        (["--replay", "--reschedule"], "--reschedule does not work with --replay"),
    ],
)
def test_compare_names_the_flag_that_is_amiss(run, flags, message):
    answer = run("Coscheduling", *flags, command="compare", nodes=[pool()], tasks=TASKS)
    assert answer == (2, "", f"error: {message}\n")


def test_packing_saves_nodes_and_costs_evictions(run, monkeypatch):
    """The documented comparison, to the letter."""
    monkeypatch.chdir(EXAMPLES / "overcommit")
    section = "Example: nodes saved against evictions caused"
    ((command, shown),) = manual.transcript("replay.md", section)
    assert run(*command.split()[2:], command="compare") == (0, shown, "")
    rows = {label: cells for label, *cells in (re.split("  +", r) for r in shown.splitlines())}
    assert [float(n) > 15 for n in rows["nodes in use, on average"]] == [True, False]
    assert [int(n) > 0 for n in rows["evictions"]] == [False, True]


def test_compare_charts_replays_of_a_table_and_warns_once(run):
    variants = "default", str(EXAMPLES / "overcommit" / "most-allocated.yaml")
    flags = *variants, "--replay", "-o", "html"
    _, page, err = run(*flags, command="compare", nodes=OPENB_NODES, tasks=OPENB_TASKS)
    assert page.count("<polyline") == 8
    assert err.count("warning: 2 tasks ask for a share") == err.count("ask for a share") == 1


def test_a_short_burst_keeps_its_height_and_its_place():
    def job(name, arrival, duration):
        return pod(name, script={"arrival": arrival, "duration": duration}, cpu=4)

    burst = (job(f"b{i}", "1d", "1") for i in range(31))
    result = replay(pool(), *burst, job("long", "5d", "5d"), job("next", "5d", "0"))
    charts = {each.title: each for each in replay_report(result) if isinstance(each, Chart)}
    peaks = {
        title: max(*chart.series[""], key=lambda p: p[1]) for title, chart in [*charts.items()][:3]
    }
    assert peaks == {
        "Pending pods": (1, 30),
        "Longest wait": (10 - 1 / 12, 5),
        "Bound pods": (1, 1),
    }
    assert charts["Pending pods"].note == "The most at any moment, in steps of 2h"
    assert max(y for _, y in charts["Share of allocatable"].series["cpu requested"]) == 100


def test_compare_takes_one_class_of_a_file_in_a_folder(run):
    variant = f"{EXAMPLES / 'pack_gpus.py'}:PackGpus"
    status, out, _ = run(variant, "-o", "json", command="compare", cluster=[pool(), pod("p")])
    assert (status, [each["name"] for each in json.loads(out)["variants"]]) == (
        0,
        ["default", variant],
    )


def test_the_inputs_and_commands_in_the_manual_work(run):
    Path("cluster.yaml").write_text(manual.block("nodes.md", "yaml", "Allocatable"))
    Path("tasks.csv").write_text(manual.block("replay.md", "csv", "A CSV of tasks"))
    Path("openb_node_list_all_node.csv").write_text(OPENB_NODES)
    Path("openb_pod_list_default.csv").write_text(OPENB_TASKS)
    plain, openb = (
        run(*text.split()[2:], "-o", "json")[1] for text in manual.blocks("replay.md", "sh")
    )
    assert times(plain, "finished") == [(1290, "etl-7")]
    assert json.loads(plain)["timeline"][0]["allocatable"]["cpu"] == 14500
    assert "1290,finished,default/etl-7" in Path("events.csv").read_text()
    assert times(openb, "finished") == [(100, "x"), (150, "y")]
