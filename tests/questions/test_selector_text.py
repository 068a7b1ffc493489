from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bayplan._objects.selectors import parse_selector
from bayplan.testing import node
from tools.apiclient import ApiError

LABELS = [{}, {"a": ""}, {"a": "1"}, {"a": "2", "x.io/b": "v"}, {"a": "v", "x.io/b": "1"}]
SPACE = st.sampled_from(["", " "])
REQUIREMENT = st.tuples(
    st.sampled_from(["", "", "", "!"]),
    st.sampled_from(["a", "x.io/b", "-a"]),
    SPACE,
    st.sampled_from(["", "=", "==", "!=", ">", "<", " in ", " notin "]),
    SPACE,
    st.sampled_from(["", "1", "v", "(1,v)", "( 2 )", "()", "(1", "v v"]),
).map("".join)


@pytest.fixture
def labelled(plane):
    nodes = [node(f"n{n}", labels=labels) for n, labels in enumerate(LABELS)]
    plane.apply(nodes)
    return plane


def test_selectors_pick_what_the_api_server_picks(labelled):
    @settings(max_examples=200)
    @given(st.lists(REQUIREMENT, min_size=1, max_size=2).map(",".join))
    @example("a in (1,v),x.io/b!=v")
    @example("a notin ( 2 ), !x.io/b")
    @example("a>1")
    @example("a=")
    def check(text):
        try:
            listed = labelled.call("GET", f"/api/v1/nodes?labelSelector={quote(text)}")["items"]
        except ApiError:
            with pytest.raises(ValueError, match="is not one of"):
                parse_selector(text)
        else:
            ours = [f"n{n}" for n, each in enumerate(LABELS) if parse_selector(text).matches(each)]
            assert ours == [each["metadata"]["name"] for each in listed]

    check()


def test_a_label_without_its_prefix_gets_a_hint(bayplan, saved):
    cluster = saved(node("a", zone="west"))
    hint = "; did you mean topology.kubernetes.io/zone=west?"
    assert hint in bayplan("drain", "-l", "zone=west", "-f", cluster).err
    assert "did you mean" not in bayplan("drain", "-l", "zone=east", "-f", cluster).err
