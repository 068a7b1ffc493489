"""What holds for all commands alike: flags, help, statuses, and the order of an answer."""

import json
import re
import shlex
import sys

import pytest

from bayplan._cli import _COMMANDS, _app, main
from bayplan.testing import node
from tests import manual
from tests.questions.builders import deployment, dumped, pool, running

PACKED = manual.ROOT / "examples/overcommit/most-allocated.yaml"
# Each way to ask, and whether its answer names reasons when pods lack room.
QUESTIONS = {
    "explain": True,
    "simulate": False,
    "check": True,
    "capacity deploy/new": False,
    "capacity --pool spare": True,
    "drain a": True,
    "drain a --batch 1 --surge 0": True,
    "outage": False,
    "consolidate --for deploy/new --time-limit 1": True,
    f"compare {PACKED}": False,
    f"compare {PACKED} --replay": False,
    "compare --versions 1.34,1.35": False,
    "replay": True,
}
OFFLINE = sorted({each.split()[0] for each in QUESTIONS})
SECTIONS = ["What is in the way", "Worth knowing", "Warnings", "Decided as"]
WARNING = "is given more than once"


def cluster(cpu):
    """With 1 cpu for each pod all is well, and with 3 nothing more fits."""
    nodes = [node(name, cpu=4, labels={"bayplan/pool": "old"}) for name in "abc"]
    old = [running(f"web-{i}", name, cpu=cpu) for i, name in enumerate("abc")]
    return [
        *nodes,
        *old,
        nodes[0],
        pool("spare", 0),
        deployment("new", 1, cpu=1 if cpu == 1 else 99),
    ]


def flags_of(command):
    """For each flag: its short forms, what it takes, its panel and its help."""
    found = {}
    for argument in _app()[command].assemble_argument_collection(parse_docstring=True):
        if argument.parse and not argument.children and argument.name.startswith("--"):
            given = argument.parameter
            panels = [each.name for each in given.group]
            found[argument.name] = (argument.names, given.metavar, panels, given.help)
    return found


@pytest.mark.parametrize("command", [*OFFLINE, "snapshot", "config", "nodes"])
def test_a_shared_flag_is_the_same_everywhere(command):
    shared, own = flags_of("simulate"), flags_of(command)
    # These mean something else there, and their help says what.
    apart = {"check": {"--autoscale"}, "nodes": {"--filename"}, "config": {"--config"}}
    expected = shared.keys() if command in OFFLINE else shared.keys() & own
    for flag in expected - apart.get(command, set()):
        assert own[flag] == shared[flag]
    assert all(text for *_, text in own.values())


@pytest.mark.parametrize("command", [each for each in _COMMANDS if each != "run"])
def test_help_has_examples_that_parse(bayplan, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "200")
    shown = bayplan(command, "--help").out
    assert shown.startswith(f"Usage: bayplan {command} ")
    assert ("The exit status is 1" in shown) == (command in OFFLINE)
    assert not re.search(r"\b(STR|INT|FLOAT|CHOICE)\b|--empty-", shown)
    examples = re.findall(r"^  (?:source <\()?bayplan ([^>)\n]*)", shown, re.MULTILINE)
    assert examples
    for example in examples:
        function, _, _ = _app().parse_args(shlex.split(example), exit_on_error=False)
        assert function.__name__ == command


def test_the_overview_has_every_module_and_fits_a_terminal(bayplan):
    lines = bayplan("--help").out.splitlines()
    modules = {each.stem for each in (manual.ROOT / "src/bayplan/_cli").glob("[a-z]*.py")}
    listed = [line.split()[0] for line in lines if line.startswith("  ")]
    assert sorted(listed) == sorted(modules - {"options", "output"})
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize(("cpu", "status"), [(1, 0), (3, 1)], ids=["well", "not well"])
@pytest.mark.parametrize("question", QUESTIONS, ids=lambda each: each.replace(str(PACKED), "x"))
def test_an_answer_has_the_same_parts_in_the_same_order(
    bayplan, saved, capsys, monkeypatch, question, cpu, status
):
    argv = [*question.split(), "-f", saved(cluster(cpu))]
    replies = {form: bayplan(*argv, "-o", form) for form in ("json", "markdown", "html")}
    monkeypatch.setattr(sys, "stderr", sys.stdout)  # As on a terminal
    assert {main(argv), *(each.status for each in replies.values())} == {status}
    text = capsys.readouterr().out

    record = json.loads(replies["json"].out)
    assert list(record)[-2:] == ["cost", "kubernetes"]
    assert any(WARNING in each for each in record["warnings"])
    assert len({each.err for each in replies.values()}) == 1
    assert replies["json"].err == "".join(f"warning: {each}\n" for each in record["warnings"])
    assert WARNING in replies["html"].out

    verdict, *_, last = text.splitlines()
    assert re.fullmatch(r"\S.*\w\)?\.", verdict) and not verdict.startswith("warning")
    assert last.startswith("Decided as Kubernetes 1.34")
    for written in text.replace("warning: ", "Warnings "), replies["markdown"].out:
        titles = re.findall(rf"^(?:#+ )?({'|'.join(SECTIONS)})", written, re.MULTILINE)
        assert titles == sorted(titles, key=SECTIONS.index)
        assert titles[-2:] == SECTIONS[-2:]
        assert (SECTIONS[0] in titles) == (bool(status) and QUESTIONS[question])


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("-o yaml", 'Invalid value "yaml" for -o'),
        ("-f absent.yaml", "absent.yaml: No such file"),
        ("--scale deploy/new=2,deploy/new=3", "--scale names deploy/new twice"),
        ("--add-nodes spare=1,absent=1", "no pool named 'absent'"),
        ("--node-group spare=0:1,spare=0:2", "spare is named twice"),
        ("--context=", "cannot be empty"),
    ],
)
@pytest.mark.parametrize("command", OFFLINE)
def test_a_mistake_gets_the_same_error(bayplan, saved, command, flags, error):
    question = next(each for each in QUESTIONS if each.startswith(command))
    status, out, err = bayplan(*question.split(), "-f", saved(cluster(1)), *flags.split())
    assert (status, out) == (2, "")
    assert err.startswith("error: ") and error in err


def test_the_warnings_of_the_input_come_before_an_error(ask):
    warning, error = ask("drain absent", cluster(1)).err.splitlines()
    assert WARNING in warning
    assert error == "error: there is no node 'absent'"


@pytest.mark.parametrize("question", [each for each in QUESTIONS if each != "explain"])
def test_the_verdict_owns_up_to_a_partial_input(ask, question):
    whole = cluster(1)
    part = [dumped(each) if each["kind"] == "Node" else each for each in whole]
    part = [each for each in part if each["kind"] != "Pod"]
    verdicts = (ask(f"{question} -o text", *each).out.split("\n\n")[0] for each in (whole, part))
    assert ["The input leaves this in doubt" in each for each in verdicts] == [False, True]


def test_explain_says_which_pods_it_has_not_placed(ask):
    objects = node("a", cpu=4), deployment("web", 3, cpu=1), deployment("db", 1, cpu=2)
    assert "leaves out 3 other pods" in ask("explain deploy/db -o text", *objects).out
    assert "leaves out" not in ask("explain deploy/db --simulate -o text", *objects).out
    assert "leaves out" not in ask("explain -o text", *objects).out
