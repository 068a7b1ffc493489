"""What a real kubelet 1.34.3 did on a stub runtime. docs/nodes.md says how it was recorded.

`allocatable` is null where the kubelet did not start. Pods over their own limits go in one pass, in
no order. A rejection's message is null where it lists several conditions, also in no order.
"""

import gzip
import json
from pathlib import Path

import pytest

from bayplan._objects import NODE
from tests.replay.helpers import replay
from tests.worlds import unstarted

RECORDED = json.loads(gzip.decompress(Path(__file__).with_name("recorded.json.gz").read_bytes()))


@pytest.mark.parametrize("name", [name for name in RECORDED if "allocatable" in RECORDED[name]])
def test_allocatable(name):
    world = unstarted(*RECORDED[name]["objects"])
    starts = not any("kubelet would not start" in line for line in world.all_warnings())
    (node,) = world.api.objects[NODE].values()
    allocatable = {resource: size for resource, size in node.allocatable.items() if size}
    assert (allocatable if starts else None) == RECORDED[name]["allocatable"]


@pytest.mark.parametrize("name", [name for name in RECORDED if "evicted" in RECORDED[name]])
def test_story(name):
    story = RECORDED[name]
    events = replay(*story["objects"], until=story["seconds"]).events
    evicted, rejected = (
        [[e.pod.removeprefix("default/"), e.message.strip()] for e in events if e.event == fate]
        for fate in ("evicted", "rejected")
    )
    assert (evicted if story["ordered"] else sorted(evicted)) == story["evicted"]
    assert {pod: story["rejected"].get(pod) and why for pod, why in rejected} == story["rejected"]
