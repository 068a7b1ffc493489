"""Broken input gets an answer or a refusal. `make mutation` plays many more cases."""

import shutil

import pytest

from tools.mutation import cases
from tools.mutation.cases import SAMPLES, play, run

CASES_EACH = 30


@pytest.mark.parametrize("name", SAMPLES)
def test_a_whole_sample_is_answered_and_a_broken_one_causes_no_fault(name, tmp_path, needs_cel):
    sample = SAMPLES[name]
    whole = shutil.copy(sample.path, tmp_path)
    assert [each for c in sample.commands if (each := run(c, whole)).status > 1] == []
    numbers = range(list(SAMPLES).index(name), CASES_EACH * len(SAMPLES), len(SAMPLES))
    outcomes = {case: play(case, tmp_path) for case in numbers}
    assert {case: each.cause for case, each in outcomes.items() if each.status == 3} == {}
    assert {each.status == 2 for each in outcomes.values()} == {True, False}


def spin():
    while True:
        pass


@pytest.mark.parametrize(
    ("act", "fault"),
    [
        (spin, "no answer after"),
        (lambda: 1 / 0, "ZeroDivision"),
        (lambda: print("NaN"), "not JSON"),
    ],
)
def test_each_kind_of_fault_is_noticed(act, fault, monkeypatch):
    monkeypatch.setattr(cases, "_parsed", lambda argv: act)
    monkeypatch.setattr(cases, "HANG_SECONDS", 0.05)
    assert fault in run("simulate -f {}", "any").cause


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("dump", "  template:", "  templat:", "ReplicaSet default/web: spec.template: must be"),
        ("manifests", "containerPort: 80", "containerPort: 2147483648", "containerPort: Expected"),
        ("kubeconfig", "http://127.0.0.1:2", "http://[", "the proxy's address must be a URL"),
    ],
)
def test_what_longer_runs_found_is_refused(name, old, new, cause, tmp_path):
    sample = SAMPLES[name]
    (path := tmp_path / sample.path.name).write_text(sample.path.read_text().replace(old, new))
    _, status, refusal = run(sample.commands[0], path)
    assert status == 2
    assert cause in refusal
