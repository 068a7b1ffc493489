"""The commands, examples and limits in docs/input.md are real."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from bayplan._documents import text as limits
from bayplan._errors import InputError
from bayplan._manifests.manifest import MAX_MADE_PODS, MAX_POOL_DEVICES, MAX_POOL_NODES
from bayplan._manifests.nodepool import PoolSpec
from bayplan._objects import NODE, nanos
from bayplan._objects.quantity import MAX_AMOUNT, spelt
from bayplan._plugins.dynamic_resources.cel import cost
from bayplan._questions.capacity.copies import MOST_IN_ENDLESS_ROOM
from tests import manual
from tests.manifests.builders import container, load, names, node, pod, workload
from tools.controlplane import binary

PAGE = manual.read("input.md")


def test_the_commands_run(plane, tmp_path):
    plane.apply([node("real"), pod(meta={"namespace": "kube-system"}, nodeName="real")])
    plane.call("PATCH", "/api/v1/nodes/real", {"spec": {"taints": None}})
    (overlay := tmp_path / "overlay").mkdir()
    (overlay / "web.json").write_text(json.dumps(workload()))
    scaled = "{resources: [web.json], replicas: [{name: web, count: 7}]}"
    (overlay / "kustomization.yaml").write_text(scaled)
    path = os.pathsep.join([str(Path(binary("kubectl")).parent), manual.PATH])
    environment = {"PATH": path, "HOME": str(tmp_path)}
    environment["KUBECONFIG"] = str(plane.kubeconfig())
    run = subprocess.run(
        ["sh", "-ec", manual.block("input.md", "sh")],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert "7 pods placed" in run.stdout


def test_the_pool_loads_and_the_table_has_every_field():
    nodes = load([yaml.safe_load(manual.block("input.md", "yaml"))]).objects[NODE]
    assert names(nodes) == [f"general-{index}" for index in range(6)]
    table = PAGE.partition("| `spec` field")[2].partition("\n\n")[0]
    assert {*re.findall(r"^\| `(\w+)`", table, re.MULTILINE)} == {*PoolSpec.__struct_fields__}


def test_the_quantities_parse():
    listed = re.findall(r"`(.*?)`", re.search(r"\| Quantities .*", PAGE)[0])
    sizes = [nanos(each) / 10**9 for each in listed]
    assert sizes == [0.5, 0.5, 129e6, 1.5 * 2**30, 15961844721.6]


def test_the_error_is_what_a_broken_file_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    broken = workload(pods={"containers": [container(requests={"memory": "1GB"})]})
    Path("app.yaml").write_text("\n" * 13 + yaml.safe_dump(broken))
    with pytest.raises(InputError) as caught:
        load(["app.yaml"])
    assert str(caught.value) == manual.block("input.md", "text").strip()


def test_the_limits_are_those_of_the_code():
    rows = re.findall(r"^\|.*\| (\d.*) \|$", PAGE.partition("| Limit |")[2], re.MULTILINE)
    assert rows == [
        f"{limits.MAX_FILE_BYTES >> 30} GiB",
        f"{limits.MAX_OBJECT_BYTES >> 20} MiB",
        f"{limits.MAX_DEPTH} levels",
        f"{limits.ALIAS_ALLOWANCE >> 20} MiB, "
        f"plus {limits.ALIAS_GROWTH} times the text read so far",
        f"{MAX_MADE_PODS:,}",
        f"{MAX_POOL_NODES:,}",
        f"{MAX_POOL_DEVICES:,}",
        f"{MOST_IN_ENDLESS_ROOM:,}",
        f"{cost.MAX_COST:,}",
        f"{cost.MAX_ITERATIONS:,} turns of loops, "
        f"and {cost.MAX_MISSING_DOMAINS} missing domains whose names it computes",
        f"{spelt('memory', MAX_AMOUNT)}, or as many millicores",
    ]
