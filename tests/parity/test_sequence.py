"""One long-lived engine follows the real kube-scheduler through a cluster that keeps changing."""

from collections import Counter

from bayplan._objects import KINDS, POD
from tests.worlds import explained, world_of
from tools.parity import sequence
from tools.parity.record import SERVER_FLAGS

KIND = {kind.kind: kind for kind in KINDS}


def test_each_of_kube_schedulers_choices_is_among_our_best(fresh_plane):
    world = world_of()
    memory, seen = world.api, Counter()
    for step in sequence.run(fresh_plane(SERVER_FLAGS), seed=1, pods=150):
        if isinstance(step, sequence.Choice):
            memory.put(POD, pod := POD.convert(step.pod))
            world.wait(world.catch_up())
            (ours,) = explained(world, pod.key)
            if step.node is None:
                assert ours.message == step.message, pod.key
                memory.remove(POD, pod)
            else:
                assert step.node in ours.best, pod.key
            if step.totals:
                assert {n.name: n.total for n in ours.nodes if n.feasible} == step.totals, pod.key
            seen["placed" if step.node else "refused"] += 1
        elif kind := KIND.get(step.obj["kind"]):
            apply = memory.put if isinstance(step, sequence.Put) else memory.remove
            apply(kind, kind.convert(step.obj))
            seen[type(step).__name__, kind.kind] += 1
    assert seen["placed"] > 60
    assert min(seen["refused"], seen["Delete", "Pod"], seen["Delete", "Node"]) > 0
