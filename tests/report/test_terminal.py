"""Colour only on a terminal, and users' text never acts on it."""

import io
import json
import re
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayplan._cli import main, options
from bayplan._report import blocks as b
from bayplan._report import terminal
from bayplan._report.text import print_text
from bayplan._wording import printable, some
from bayplan.testing import node, pod
from tests.explain.builders import run
from tools.waiting import wait_for

HOSTILE = "[bold red]:fire:[/x]\x1b]0;title\x07\x9b2J\u202e\nend"
SPELT = r"[bold red]:fire:[/x]\x1b]0;title\x07\x9b2J\u202e\nend"


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")


def printed(monkeypatch, stream, *parts):
    monkeypatch.setattr(sys, "stdout", stream)
    print_text([b.Section("", [b.List([b.Item(parts)], numbered=True)])])
    return stream.getvalue()


def test_a_terminal_gets_colour_unless_it_asks_for_none(monkeypatch):
    assert "\x1b[31mno" in printed(monkeypatch, Screen(), b.Span("no", "bad"))
    monkeypatch.setenv("NO_COLOR", "1")
    assert printed(monkeypatch, Screen(), b.Span("no", "bad", strong=True)) == "  1. no\n"


def test_a_pipe_gets_whole_plain_lines_and_a_terminal_a_hanging_indent(monkeypatch):
    words = "word " * 11 + "end"
    assert printed(monkeypatch, io.StringIO(), b.Span(words, "bad")) == f"  1. {words}\n"
    assert printed(monkeypatch, Screen(), words).splitlines()[1] == "     word word word word end"


def test_a_pipe_gets_the_first_line_whole_and_the_others_at_a_readable_width(capsys):
    words = "word " * 49 + "end"
    print_text([b.Paragraph(words), b.Paragraph(words)])
    first, *rest = capsys.readouterr().out.splitlines()
    assert (first, " ".join(rest), len(rest)) == (words, words, 3)


def test_a_terminal_shows_progress(monkeypatch):
    monkeypatch.setattr(sys, "stderr", err := Screen())
    with terminal.progress("[b]Placing", 10) as advance:
        advance(5)
        wait_for(lambda: "5/10" in err.getvalue())
    assert "[b]Placing" in err.getvalue()


def test_a_pipe_shows_none(monkeypatch):
    monkeypatch.setattr(sys, "stderr", err := io.StringIO())
    threads = threading.active_count()
    with options.progress()("Placing", 10) as advance:
        advance(5)
        assert threading.active_count() <= threads
    assert not err.getvalue()


def test_an_ascii_stream_loses_nothing(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    (path := tmp_path / "node.json").write_text(json.dumps(node("a", labels={"bayplan/pool": "é"})))
    main(["simulate", "-f", str(path)])
    assert re.search(rb"\\xe9 +1  \.{10} +0%", out.buffer.getvalue())


@pytest.mark.parametrize("command", ["explain", "simulate"])
def test_names_and_labels_stay_text(capsys, tmp_path, command):
    hostile = node("n", labels={"bayplan/pool": HOSTILE})
    hostile["metadata"]["name"] = HOSTILE
    hostile["spec"]["taints"] = [{"key": HOSTILE, "effect": "NoSchedule"}]
    status, out, err = run(capsys, tmp_path, [hostile, pod("p")], command)
    assert status == 1
    assert f"has the taint {SPELT}:NoSchedule" in out
    assert (out + err).replace("\n", "").isprintable()


@given(st.text())
def test_printable(text):
    assert printable(text).isprintable()
    assert (printable(text) == text) is text.isprintable()


def test_some():
    assert [some(list("abcde"[:size])) for size in range(6)] == [
        *("", "a", "a and b", "a, b and c"),
        *("a, b, c and d", "a, b, c and 2 more"),
    ]


@pytest.mark.parametrize("columns", [45, 60, 80])
def test_a_pool_keeps_to_one_line_on_a_narrow_terminal(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr(sys, "stdout", out := Screen())
    main(["simulate", "-f", str(Path(__file__).parents[2] / "examples/demo")])
    (line,) = (each for each in out.getvalue().splitlines() if each.startswith("  highmem"))
    assert line.count("%") == 3
    assert len(line) <= columns
