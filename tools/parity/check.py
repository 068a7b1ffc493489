"""Runs `bayplan explain` on a recorded case, in this process, and lists where it differs."""

from __future__ import annotations

import io
import json
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from tools.parity.casefile import Json, pod_key
from tools.parity.compare import Mismatch, compare


class ExplainFailed(RuntimeError):
    """The command gave no answers."""


def check(case: Json) -> dict[str, list[Mismatch]]:
    """The mismatches of each decision that has any, by `namespace/name`."""
    answers = explain(case)
    results = {pod_key(d): compare(d, answers.get(pod_key(d))) for d in case["decisions"]}
    return {pod: mismatches for pod, mismatches in results.items() if mismatches}


def describe(wrong: dict[str, list[Mismatch]], limit: int | None = 6) -> str:
    lines = []
    for pod, mismatches in wrong.items():
        lines += [pod, *(f"  {mismatch}" for mismatch in mismatches[:limit])]
        if limit and len(mismatches) > limit:
            lines.append(f"  and {len(mismatches) - limit} more")
    return "\n".join(lines)


def explain(case: Json) -> dict[str, Json]:
    from bayplan._cli import main  # recording must work while bayplan is broken

    argv, output, errors = ["explain", "-o", "json"], io.StringIO(), io.StringIO()
    if version := case.get("version"):
        argv += ["--emulated-version", version]
    with tempfile.TemporaryDirectory(prefix="parity-") as folder:
        for flag, name in (("-f", "cluster"), ("--config", "config")):
            if case[name] is not None:
                path = Path(folder, f"{name}.json")
                path.write_text(json.dumps(case[name]))
                argv += [flag, str(path)]
        with redirect_stdout(output), redirect_stderr(errors):
            status = main(argv)
    if status not in (0, 1):
        raise ExplainFailed(f"exit status {status}: {errors.getvalue().strip()}")
    pods = json.loads(output.getvalue())["pods"]
    if status != any(pod["outcome"] != "Schedulable" for pod in pods):
        raise ExplainFailed(f"exit status {status} contradicts the outcomes")
    return {pod_key(pod): pod for pod in pods}
