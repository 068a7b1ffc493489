import json
import subprocess
import sys
import tracemalloc

import pytest

from bayplan._errors import InputError
from bayplan._manifests import inventory
from bayplan._objects import NODE, POD, document_of
from tests.manifests.builders import WholePods, dumped, load, node, pod, running_web


def test_memory_does_not_grow_with_fields_of_pods_that_are_never_read():
    def listed(padding):
        for index in range(200):
            applied = {"kubectl.kubernetes.io/last-applied-configuration": "x" * padding}
            each = dumped(pod(f"p{index}", {"annotations": applied}))
            each["spec"]["containers"][0]["env"] = [{"name": "A", "value": "x" * padding}]
            yield "v1", "Pod", json.dumps(each).encode()

    def peak(padding):
        tracemalloc.start()
        try:
            assert len(load([], cluster=listed(padding)).objects[POD]) == 200
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(0)  # fills the caches
    # Keeping the padding would take 4 MB. Any one run may see Python's own tables grow.
    assert min(peak(10_000) for _ in range(3)) - peak(0) < 200_000


@pytest.mark.parametrize("plugins", [[], [WholePods]])
@pytest.mark.parametrize("kind", ["List", "PodList"])
def test_listed_pods_are_decoded_in_one_pass_to_the_same_result(
    tmp_path, monkeypatch, kind, plugins
):
    pods = [each for each in running_web(12) if each["kind"] == "Pod"]
    pods[5]["spec"]["tolerations"] = None  # Only the second pass allows for a null.
    objects = pods if kind == "PodList" else [*pods[:8], dumped(node("n0")), *pods[8:]]
    # With `kind` after `metadata`, a Node begins just as the pods around it do.
    items = [
        {"metadata": None} | {k: v for k, v in each.items() if k != "kind" or kind == "List"}
        for each in objects
    ]
    path = tmp_path / "dump.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": kind, "items": items}))
    early, build = [], inventory.build_pod
    monkeypatch.setattr(inventory, "build_pod", lambda *given: early.append(1) or build(*given))

    def read(sources):
        found = load(sources, plugins=plugins).objects
        return [document_of(k, each) for k in (POD, NODE) for each in found[k]]

    assert read([path]) == read(objects)
    assert len(early) >= 6


def test_a_bad_pod_amid_a_list_is_named(tmp_path):
    pods = [dumped(pod(f"p{index}")) for index in range(6)]
    pods[3]["spec"]["priority"] = "high"
    (path := tmp_path / "dump.json").write_text(json.dumps(pods))
    with pytest.raises(InputError, match=r"Pod default/p3: spec\.priority"):
        load([path])


def test_importing_leaves_heavy_libraries_alone():
    code = (
        "import sys, bayplan._questions.setup; print(*{'rich', 'aiohttp', 'yaml'} & {*sys.modules})"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.split() == []
