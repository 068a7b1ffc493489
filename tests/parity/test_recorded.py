"""`bayplan explain` gives kube-scheduler's recorded answer for every pod of every case."""

import pytest

from tools.parity import casefile
from tools.parity.check import check, describe


def case_id(path):
    return str(path.relative_to(casefile.RECORDED)).removesuffix(".json.gz")


@pytest.mark.parametrize("path", casefile.find([casefile.RECORDED]), ids=case_id)
def test_explain_matches_kube_scheduler(path, request):
    case = casefile.read(path)
    assert case["decisions"]
    if any(each["kind"] == "DeviceClass" for each in case["cluster"]["items"]):
        request.getfixturevalue("needs_cel")
    if wrong := check(case):
        pytest.fail(describe(wrong), pytrace=False)
