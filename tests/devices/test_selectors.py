"""Selectors in CEL."""

import subprocess
import sys

import msgspec
import pytest

from bayplan._objects.devices import Device
from bayplan._plugins.dynamic_resources.cel.program import CelError, Program
from bayplan.testing import Sandbox
from tests.devices import expressions
from tests.devices.builders import DRIVER, ask, asking, device, device_class, gpus
from tests.live.builders import node

DEVICE = msgspec.convert(expressions.DEVICE, Device)


@pytest.mark.parametrize("text", expressions.TRUE + expressions.FALSE)
def test_an_expression_has_its_value_in_kubernetes(text):
    assert Program(text).accepts(DRIVER, DEVICE) is (text in expressions.TRUE)


@pytest.mark.parametrize("text", expressions.FAILING)
def test_an_error_is_never_taken_for_a_match(text):
    with pytest.raises(CelError, match="CEL runtime error"):
        Program(text).accepts(DRIVER, DEVICE)


@pytest.mark.parametrize("text", expressions.REFUSED_THOUGH_TRUE)
def test_what_the_library_cannot_do_is_an_error(text):
    with pytest.raises(CelError):
        Program(text).accepts(DRIVER, DEVICE)


@pytest.mark.parametrize("text", expressions.FALSE_THOUGH_TRUE + expressions.FALSE_THOUGH_FAILING)
def test_the_other_differences_are_as_the_manual_says(text):
    assert Program(text).accepts(DRIVER, DEVICE) is False


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("device.driver ==", "1:17: Syntax error"),
        ("isPrime(7)", "undeclared reference to 'isPrime'"),
        ("dyn(optional.of(true))", "CEL runtime error"),
        ("[1].indexOf(dyn(optional.of(1))) == 0", "not supported beside optional values"),
        ("lists.range(20000).all(n, n >= 0)", "budget exceeded"),
    ],
)
def test_an_expression_that_cannot_run_fails_its_own_pod_only(text, cause):
    pods = asking("bad", ask(1, text)) + asking("good")
    box = Sandbox(node("a"), device_class(), gpus("a", 2), pods)
    box.run()
    assert box.where() == {"bad": None, "good": "a"}
    assert "claim default/bad: selector #0" in box.placement("bad").message
    assert cause in box.placement("bad").message


@pytest.mark.parametrize("text", expressions.TOO_COSTLY.values(), ids=expressions.TOO_COSTLY)
def test_what_could_take_minutes_or_gigabytes_is_not_run(text):
    with pytest.raises(CelError, match="its cost may pass the limit of 2,000,000"):
        Program(text)


@pytest.mark.parametrize("text", expressions.AFFORDABLE)
def test_a_large_selector_of_the_usual_sort_is_run(text):
    assert Program(text).accepts(DRIVER, DEVICE)


def test_lookups_of_missing_domains_have_a_limit():
    program = Program("lists.range(9000).all(n, size(device.attributes[string(n)]) == 0)")
    with pytest.raises(CelError, match="limit of 32 missing domains"):
        program.accepts(DRIVER, DEVICE)


def test_a_selector_runs_once_for_each_distinct_device(monkeypatch):
    seen, accepts = [], Program.accepts
    monkeypatch.setattr(Program, "accepts", lambda *a: seen.append(a[2]) or accepts(*a))
    devices = [device(f"gpu-{i}", numa=i % 2) for i in range(4)]
    cluster = [each for n in "abc" for each in (node(n), gpus(n, devices))]
    pods = [asking(f"p{i}", ask(1 + i % 2)) for i in range(6)]
    box = Sandbox(device_class("gpu", '"counted" != device.driver'), cluster, pods)
    assert box.run().summary.scheduled == 6
    assert len(seen) == 2


WITHOUT_CEL = """
import sys
sys.modules["cel_expr_python"] = None
from bayplan import Simulation
from tests.devices.builders import *
from tests.live.builders import node
pods = asking("plain"), asking("choosy", ask(1, "true"))
for each in Simulation(node("a"), device_class(), gpus("a", 2), pods).run().pods:
    print(each.name, each.node or each.message)
"""


def test_without_the_extra_only_selectors_are_refused(pytestconfig):
    argv = [sys.executable, "-c", WITHOUT_CEL]
    output = subprocess.check_output(argv, cwd=pytestconfig.rootpath, text=True)
    assert "plain a\n" in output
    assert "choosy 0/1 nodes are available: device selectors need CEL: pip install 'bay" in output
