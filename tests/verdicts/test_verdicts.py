"""Small clusters with a known right answer. Most are reduced from public bug reports.

A case's `check` is an expression of the status `rc`, the JSON `out` and all output as `text`.
`known` is `real` if Kubernetes 1.34.3 gave that answer, and `reasoned` otherwise.
"""

import json
from pathlib import Path

import pytest

from bayplan._cli import main

FOLDER = Path(__file__).with_name("cases")
CASES = json.loads((FOLDER / "cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_verdict(case, capsys, monkeypatch):
    monkeypatch.chdir(FOLDER)
    status = main(case["argv"])
    out, err = capsys.readouterr()
    text = out + err
    for name in filter(lambda word: Path(word).is_file(), case["argv"]):
        text = text.replace(name, "")  # A file's name must not pass for a reason.
    names = {"rc": status, "out": json.loads(out) if out.startswith("{") else None, "text": text}
    assert eval(case["check"], names), f"{case['expected']}\n{text}"
