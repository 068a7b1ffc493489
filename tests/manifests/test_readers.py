"""Quantities and selectors mean what they mean to the API server."""

from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan._objects import as_struct, nanos
from bayplan._objects.selectors import LabelSelector, compile_selector
from tests.manifests.builders import obj, pod
from tools.controlplane import ApiError

DRY_RUN = "/api/v1/namespaces/default/{}?dryRun=All"
SUFFIXES = ["", *"n u m k M G T Ki Mi Gi Ti e3 E3 e-2 e+0 e-12".split()]  # noqa: SIM905
quantities = st.builds(
    "{}{}".format,
    st.from_regex(r"\+?([0-9]{1,6}(\.[0-9]{0,12})?|\.[0-9]{1,12})", fullmatch=True),
    st.sampled_from(SUFFIXES),
) | st.one_of(st.integers(0, 2**53), st.floats(0, 1e15))


def stored_sizes(plane, sizes):
    """An emptyDir's limit, unlike a resource list, is not rounded to thousandths."""
    volumes = [{"name": f"v{i}", "emptyDir": {"sizeLimit": size}} for i, size in enumerate(sizes)]
    stored = plane.call("POST", DRY_RUN.format("pods"), pod(volumes=volumes))
    return [volume["emptyDir"]["sizeLimit"] for volume in stored["spec"]["volumes"]]


def canonical_nanos(text):
    """The server's own spelling is always an integer and a suffix, so this can be naive."""
    digits = text.rstrip("numkKMGTPEi") if "e" not in text else text.partition("e")[0]
    suffix = text[len(digits) :]
    if suffix.endswith("i"):
        return int(digits) * 10**9 * 1024 ** (1 + "KMGTPE".index(suffix[0]))
    if suffix.startswith("e"):
        return int(digits) * 10 ** (9 + int(suffix[1:]))
    return int(digits) * 1000 ** "num kMGTPE".index(suffix or " ")


def test_quantities(plane):
    @settings(max_examples=8)
    @given(st.lists(quantities, min_size=40, max_size=40))
    def agree(sizes):
        for size, stored in zip(sizes, stored_sizes(plane, sizes), strict=True):
            if "." not in stored and "E" not in stored[:-1]:
                assert (size, nanos(size)) == (size, canonical_nanos(stored))
            else:
                assert (size, nanos(size)) == (size, nanos(stored))

    agree()


def test_what_the_server_refuses_as_a_quantity_is_refused(plane):
    @settings(max_examples=100)
    @given(st.from_regex(r"[0-9]{1,2}[0-9.eEiKkMmGgBb,_ +-]{0,3}", fullmatch=True))
    def agree(text):
        try:
            stored_sizes(plane, [text])
        except ApiError:
            with pytest.raises(ValueError, match="is not a quantity"):
                nanos(text)
        else:
            assert nanos(text) >= 0

    agree()


keys, values = st.sampled_from(["a", "b", "x.y/z"]), st.sampled_from(["1", "2", ""])
expressions = st.fixed_dictionaries({
    "key": keys,
    "operator": st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "in"]),
    "values": st.lists(values, max_size=2, unique=True),
})  # fmt: skip
selectors = st.fixed_dictionaries({
    "matchLabels": st.dictionaries(keys, values, max_size=1),
    "matchExpressions": st.lists(expressions, max_size=2),
})  # fmt: skip


def test_selectors_are_refused_or_match_as_on_the_server(plane):
    choices = [None, "1", "2", ""]
    labelled = {
        f"c{i}": {key: value for key, value in pairs if value is not None}
        for i, pairs in enumerate(
            [("a", a), ("b", b), ("x.y/z", z)]
            for a in choices
            for b in choices
            for z in (None, "1")
        )
    }
    plane.apply([obj("ConfigMap", name, {"labels": labels}) for name, labels in labelled.items()])

    @settings(max_examples=100)
    @given(selectors)
    def agree(selector):
        budget = obj("PodDisruptionBudget", "b", spec={"selector": selector})
        try:
            plane.call(
                "POST", f"{plane.resource(budget['kind']).path('default')}?dryRun=All", budget
            )
        except ApiError as error:
            assert error.status == 422
            with pytest.raises(ValueError, match="matchExpressions"):
                as_struct(selector, LabelSelector)
            return
        compiled = compile_selector(as_struct(selector, LabelSelector))
        query = f"/api/v1/namespaces/default/configmaps?labelSelector={quote(as_query(selector))}"
        theirs = {item["metadata"]["name"] for item in plane.call("GET", query)["items"]}
        assert {name for name, labels in labelled.items() if compiled.matches(labels)} == theirs

    agree()


def as_query(selector):
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    terms = [f"{key}={value}" for key, value in selector["matchLabels"].items()]
    for each in selector["matchExpressions"]:
        terms.append(forms[each["operator"]].format(each["key"], ",".join(each["values"])))
    return ",".join(terms)
