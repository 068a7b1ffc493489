import json
import subprocess
import sys
import tracemalloc

from bayplan._objects import POD
from tests.manifests.builders import dumped, load, pod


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


def test_importing_leaves_heavy_libraries_alone():
    code = (
        "import sys, bayplan._questions.setup; print(*{'rich', 'aiohttp', 'yaml'} & {*sys.modules})"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.split() == []
