"""kubectl is the reference for what YAML means. It reads a batch of cases in one run."""

import json
import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan._documents import parse_documents
from tools.binaries import binary

pytestmark = pytest.mark.usefixtures("kubernetes_binaries")

HEAD = "apiVersion: test/v1\nkind: Cases\nmetadata: {name: cases}\n"
SCALARS = """
    y Y yes yEs NO n on Off ~ null Null nULL true TRUE tRUE = << 12:30 1:2:3 2001-12-14
    2001-12-14T21:59:43Z 0 -0 +1 010 08 0o17 0O17 0x1F -0x1f 0b101 -0b11 0b-11 0x 1_000 _1 1__0 1_
    1. .5 -.5 +.5 ._5 .5_5 1e3 1E+3 129e6 12e4567 1e-7 1.0 1.10 1.2.3 1e e3 .e3 . + 500m 1Gi 0.1
    9223372036854775807 9223372036854775808 -9223372036854775809 123456789012345678901234567890
    1e18 1.5e18 inf nan Infinity 0x1p3 0_8 ٣
""".split()  # noqa: SIM905
STRUCTURES = [
    "{a: 1, <<: {a: 2, b: 3}}",
    "{<<: {a: 2, b: 3}, a: 1}",
    "{<<: [{a: 1}, {a: 2, b: 3}]}",
    "{'<<': {a: 1}}",
    "[&x {a: [1]}, *x, {<<: *x, b: 2}, &x 5, *x]",
    "{on: 1, 2: 2, 1.50: 3, 0x10: 4, 'n': 5}",
    "[!!str 1, !!int '2', !!float 3, !!bool 'yes', !!null '', !!binary aGk=, !custom 4, ! 5]",
    "['1', \"y\", '', \"\\t\\u00e9\"]",
    "|\n  1\n",
    ">-\n  on\n",
]


def assert_read_as_kubectl_does(cases):
    content = (HEAD + "cases:\n" + "".join(f"- {case}\n" for case in cases)).encode()
    run = subprocess.run(
        [binary("kubectl"), "label", "--local", "--kubeconfig=/dev/null", "-f-", "a=b", "-ojson"],
        input=content,
        capture_output=True,
    )
    assert run.returncode == 0, run.stderr
    [ours] = parse_documents(content, "cases")
    for case, mine, theirs in zip(
        cases, ours["cases"], json.loads(run.stdout)["cases"], strict=True
    ):
        assert (case, comparable(mine)) == (case, comparable(theirs))


def comparable(value):
    """Types count (`true` is not 1), but kubectl prints integers beyond int64 as floats."""
    if type(value) in (int, float) and abs(value) >= 2**63:
        return float(value)
    return json.dumps(value, sort_keys=True)


def test_known_corners():
    assert_read_as_kubectl_does(SCALARS + STRUCTURES)


number_like = st.from_regex(r"[-+]?(0[xob])?[0-9._][0-9_.eE+\-a]{0,6}", fullmatch=True)


@settings(max_examples=8)
@given(st.lists(number_like, min_size=60, max_size=60))
def test_scalars_that_look_like_numbers(cases):
    assert_read_as_kubectl_does(cases)


words = st.text("abyn01.-_:#'\" é{[", max_size=5).filter(lambda word: word != "<<")
trees = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words.map("k{}".format), inner),
    max_leaves=8,
)


@settings(max_examples=8)
@given(st.lists(trees, min_size=15, max_size=15))
def test_what_another_yaml_writer_writes(values):
    cases = [yaml.safe_dump([value], default_flow_style=True, width=10**6) for value in values]
    assert_read_as_kubectl_does([case.strip() for case in cases])
