"""Asks bayplan about a recorded story, and compares its verdict with the real ending."""

from __future__ import annotations

import contextlib
import io
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bayplan._cli import main
from tools.apiclient import Json
from tools.stories.story import as_list

SOURCES = ("dump", "snapshot")
RIGHT, WRONG_PASS, FALSE_ALARM, NO_ANSWER = "right", "wrong pass", "false alarm", "no answer"


class Verdict(NamedTuple):
    source: str
    grade: str
    findings: list[str]


class Run(NamedTuple):
    status: int
    output: str
    errors: str


def check(recording: Json) -> Iterator[Verdict]:
    """One verdict from the raw dump, and one from bayplan's snapshot of it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield _grade(recording, "dump", bayplan(*write_inputs(recording, folder), "-o", "json"))
        run = bayplan("snapshot", "-f", str(folder / "dump.json"))
        if run.status == 0:
            (folder / "snapshot.json").write_text(run.output)
            run = bayplan(*write_inputs(recording, folder, "snapshot"), "-o", "json")
        yield _grade(recording, "snapshot", run)


def describe(recording: Json, verdict: Verdict) -> str:
    (verb,) = recording["action"]
    real = ["{cause} {object}: {detail}".format_map(each) for each in recording["end"]["problems"]]
    return "\n".join([
        f"story {recording['seed']}, a {verb}, from the {verdict.source}: {verdict.grade}",
        *(f"  real:    {line}" for line in real or ["it ended well"]),
        *(f"  bayplan: {line}" for line in verdict.findings),
    ])  # fmt: skip


def write_inputs(recording: Json, folder: Path, source: str = "dump") -> list[str]:
    """Write the dump and any release. Gives the arguments that ask bayplan about the action."""
    (folder / "dump.json").write_text(json.dumps(recording["cluster"]))
    action, cluster = recording["action"], ["-f", str(folder / f"{source}.json")]
    if "drain" in action:
        return ["drain", *action["drain"], *cluster]
    if "scale" in action:
        target = "{namespace}/{kind}/{name}={replicas}".format_map(action["scale"])
        return ["check", *cluster, "--scale", target]
    (release := folder / "release.json").write_text(json.dumps(as_list(action["release"])))
    return ["check", *cluster, "-f", str(release)]


def bayplan(*argv: str) -> Run:
    output, errors = io.TextIOWrapper(written := io.BytesIO(), write_through=True), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        status = main(argv)
    return Run(status, written.getvalue().decode(), errors.getvalue())


def _grade(recording: Json, source: str, run: Run) -> Verdict:
    if run.status not in (0, 1):
        return Verdict(source, NO_ANSWER, run.errors.splitlines()[-6:])
    answer = json.loads(run.output)
    passes, reasons = ("safe", "blockers") if "drain" in recording["action"] else ("ok", "findings")
    findings = [
        f"{each['reason']} {each.get('object') or each.get('pods')}: {each['message']}"
        for each in answer[reasons]
    ]
    # The gate only warns of a victim that is replaced, but the story counts any victim as bad.
    is_good = answer[passes] and all(each["reason"] != "Preemption" for each in answer[reasons])
    if is_good == recording["end"]["good"]:
        return Verdict(source, RIGHT, findings)
    return Verdict(source, WRONG_PASS if is_good else FALSE_ALARM, findings)
