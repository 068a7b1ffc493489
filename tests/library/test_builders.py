"""The builders of `bayplan.testing`, with the slips that a first test has."""

import numpy as np
import pytest

from bayplan.testing import Sandbox, node, pod, pods


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pod("p", cpus=3), "pod.. takes no 'cpus'.*did you mean cpu"),
        (lambda: pods(2, node_selctor={}), "did you mean nodeSelector"),
        (lambda: node("a", gpus=3), "node.. takes no 'gpus'.*did you mean gpu"),
    ],
)
def test_a_misspelt_keyword_is_refused(build, message):
    with pytest.raises(TypeError, match=message):
        build()


def test_keywords_get_the_spelling_of_the_api():
    assert node("a", provider_id="x://a")["spec"] == {"providerID": "x://a"}
    assert pod("p", host_pid=True, schedulerName="s")["spec"].keys() >= {"hostPID", "schedulerName"}


def test_one_taint_needs_no_list():
    taint = {"key": "a", "value": "b", "effect": "NoExecute"}
    assert node("a", taints="a=b:NoExecute")["spec"]["taints"] == [taint]


def test_amounts_may_be_computed():
    sim = Sandbox(pod("a", cpu=0.1 + 0.2), pod("b", cpu=np.float64(0.5), priority=np.int64(3)))
    assert [(each.request("cpu"), each.priority) for each in sim.pending] == [(300, 0), (500, 3)]
