"""What the scheduler cannot know: that a volume's driver is missing, or turns a claim down."""

import pytest

from bayplan.testing import node
from tests.questions.builders import claim, deployment, dumped, mounting, running, thing, volume

DRIVER = "disks.example.com"


def csi_node(name, *drivers):
    listed = [{"name": each, "nodeID": name} for each in drivers]
    return dumped(thing("storage.k8s.io/v1", "CSINode", name, spec={"drivers": listed}))


def cluster(*drivers_of_b):
    shared = volume("files")
    shared["spec"]["accessModes"] = ["ReadWriteMany"]
    return [
        *(node(name, zone=name) for name in "ab"),
        csi_node("a", DRIVER),
        csi_node("b", *drivers_of_b),
        shared,
        claim("files", "files", accessModes=["ReadWriteMany"]),
        running("web-1", "a", volumes=mounting("files")),
    ]


@pytest.mark.parametrize("command", ["drain a", "outage"])
def test_a_replacement_does_not_start_without_its_driver(ask, command):
    assert "MissingDriver" not in ask(command, cluster(DRIVER)).out
    reply = ask(command, cluster("other.example.com"))
    assert reply.status == 1
    assert '"MissingDriver"' in reply.out
    assert f"b does not run the CSI driver {DRIVER}, which claim files needs" in reply.out


@pytest.mark.parametrize(
    ("provisioner", "installed", "reasons"),
    [
        ("kubernetes.io/aws-ebs", [], ["MissingDriver"]),
        ("kubernetes.io/aws-ebs", [thing("storage.k8s.io/v1", "CSIDriver", "ebs.csi.aws.com")], []),
        ("example.com/not-csi", [], []),
    ],
)
def test_a_class_whose_driver_runs_nowhere(ask, provisioner, installed, reasons):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    release = [
        thing("storage.k8s.io/v1", "StorageClass", "disks", **fields),
        claim("data", storageClassName="disks"),
        deployment("web", 1, volumes=mounting("data")),
    ]
    answer = ask("check", node("a", zone="a"), csi_node("a"), release, installed).json
    assert [each["reason"] for each in answer["findings"]] == reasons


@pytest.mark.parametrize("mode", ["Immediate", "WaitForFirstConsumer"])
@pytest.mark.parametrize(
    ("provisioner", "fields", "why"),
    [
        ("ebs.csi.aws.com", {"accessModes": ["ReadWriteMany"]}, "makes no ReadWriteMany volume"),
        ("ebs.csi.aws.com", {"accessModes": ["ReadWriteMany"], "volumeMode": "Block"}, ""),
        ("efs.csi.aws.com", {"accessModes": ["ReadWriteMany"]}, ""),
        (DRIVER, {"selector": {"matchLabels": {"a": "b"}}}, "a claim that has a selector"),
    ],
)
def test_a_claim_that_its_provisioner_turns_down(ask, mode, provisioner, fields, why):
    release = [
        thing(
            "storage.k8s.io/v1",
            "StorageClass",
            "c",
            provisioner=provisioner,
            volumeBindingMode=mode,
        ),
        claim("data", storageClassName="c", **fields),
        deployment("web", 1, volumes=mounting("data")),
    ]
    answer = ask("simulate", node("a", zone="a"), release).json
    assert answer["summary"]["scheduled"] == (not why)
    assert [why in each for each in answer["warnings"] if "unbound" in each] == [True] * bool(why)
