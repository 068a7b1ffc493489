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
    assert {case: each.fault for case, each in outcomes.items() if each.fault} == {}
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
    assert fault in run("simulate -f {}", "any").fault
