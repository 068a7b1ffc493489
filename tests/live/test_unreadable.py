import pytest

from bayplan._live.informers import decode_partly
from bayplan._objects import POD
from tests.live.builders import pod


def running(**spec):
    document = pod("p", cpu=2, labels={"app": "db"}, nodeName="a", **spec)
    document["metadata"] |= {"uid": "1", "resourceVersion": "7"}
    return document


@pytest.mark.parametrize(
    "spec",
    [
        {"affinity": "of a later release"},
        {"topologySpreadConstraints": [{"maxSkew": 1, "whenUnsatisfiable": "Sometimes"}]},
        {"tolerations": [7, {"operator": "Exists"}], "priority": "high"},
    ],
)
def test_all_that_can_be_read_is_kept(spec):
    document = running(**spec)
    document["metadata"]["generation"] = "first"
    saved = decode_partly(POD, document, whole=False)
    assert (saved.node_name, saved.request("cpu"), saved.labels["app"]) == ("a", 2000, "db")
    assert (saved.uid, saved.metadata.resource_version) == ("1", "7")


def test_an_unreadable_request_takes_all_of_that_resource():
    document = running()
    document["spec"]["containers"][0]["resources"]["requests"]["memory"] = "plenty"
    saved = decode_partly(POD, document, whole=False)
    assert (saved.request("cpu"), saved.request("memory")) == (2000, 2**50)


@pytest.mark.parametrize(
    "spec", [{"containers": "several"}, {"initContainers": [{"resources": 1}]}]
)
def test_unreadable_containers_take_the_whole_node(spec):
    saved = decode_partly(POD, running(**spec), whole=False)
    assert min(saved.request("cpu"), saved.request("memory")) >= 10**15
