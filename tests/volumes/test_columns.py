"""The columns that are kept up to date say what plain loops and fresh clusters say."""

from random import Random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan._objects import HOSTNAME, POD, VOLUME_CLAIM, ZONE
from bayplan._plugins.volume_binding.pod_volumes import PodVolumes
from tests.volumes.builders import (
    DRIVER,
    Memory,
    attachment,
    bound,
    claim,
    csi_node,
    node,
    pod,
    storage_class,
    volume,
)

SEEDS = st.integers(0, 2**32)
NAMES, ZONES = ["a", "b", "c", "d"], ["east", "west"]
CLAIMS = ["t", "u", "v", "w", "x"]


class History:
    """A cluster, and the objects that are in it now."""

    def __init__(self, *objects):
        self.cluster, self.objects = Memory(), {}
        self.put(*objects)

    def put(self, *objects):
        self.objects |= {(each["kind"], each["metadata"]["name"]): each for each in objects}
        self.cluster.put(*objects)

    def drop(self, kind, rng):
        if keys := [key for key in self.objects if key[0] == kind]:
            self.cluster.remove(self.objects.pop(rng.choice(keys)))

    def all(self, kind):
        return [each for key, each in self.objects.items() if key[0] == kind]


def greedy(sizes, volumes, labels):
    """The sizes of the volumes that claims of these sizes get on a node, or None."""
    left = sorted(size for size, key, value in volumes if key is None or labels[key] == value)
    got = []
    for size in sorted(sizes):
        if (best := next((each for each in left if each >= size), None)) is None:
            return None
        left.remove(best)
        got.append(best)
    return got


@settings(max_examples=settings().max_examples // 3)
@given(SEEDS)
def test_matching_on_columns_equals_matching_node_by_node(seed):
    rng, serial = Random(seed), iter(range(10**6))
    history, offered = History(storage_class("local"), node("a", "east")), {}
    for _ in range(8):
        history.put(node(rng.choice(NAMES), rng.choice(ZONES)))
        if rng.random() < 0.3 and len(history.all("Node")) > 1:
            history.drop("Node", rng)
        for _ in range(rng.choice([0, 3, 6, 90])):
            name, size = f"pv-{next(serial)}", rng.randint(1, 9)
            on, zone = rng.choice(NAMES), rng.choice(ZONES)
            key, value = rng.choice(
                [(HOSTNAME, on)] * 4 + [(ZONE, zone), (ZONE, name), (None, None)]
            )
            offered[name] = size, key, value
            history.put(volume(name, size, key == HOSTNAME and value, key == ZONE and value))
        while len(history.all("PersistentVolume")) > rng.choice([8, 12, 200]):
            history.drop("PersistentVolume", rng)

        sizes = [rng.randint(1, 8) for _ in range(rng.randint(1, 3))]
        history.put(*map(claim, CLAIMS, sizes))
        probe, cluster = pod("probe", *CLAIMS[: len(sizes)]), history.cluster
        volumes = [offered[each["metadata"]["name"]] for each in history.all("PersistentVolume")]
        expected = {each.name: greedy(sizes, volumes, each.labels) for each in cluster.nodes}
        assert cluster.fits(probe) == {name for name, got in expected.items() if got}
        plan = cluster.cycle(probe)[0].load(PodVolumes)
        for index, each in enumerate(cluster.nodes):
            if expected[each.name]:
                assert [chosen.size >> 30 for _, chosen in plan.at(index)] == expected[each.name]


def some_volumes(rng):
    disks = [
        {"awsElasticBlockStore": {"volumeID": "vol-1"}},
        {"gcePersistentDisk": {"pdName": "d", "readOnly": rng.random() < 0.6}},
        {"portworxVolume": {"volumeID": "pv-t"}},
    ]
    return rng.sample([*CLAIMS, *disks], rng.choice([1, 1, 2, 3]))


def disturb(history, rng):
    name, on = rng.choice(CLAIMS), rng.choice(NAMES)
    driver = rng.choice([DRIVER, DRIVER, "pxd.portworx.com"])
    match rng.randrange(10):
        case 0 | 1 | 2:
            history.put(pod(f"p{rng.getrandbits(32)}", *some_volumes(rng), cpu=0, nodeName=on))
        case 3:
            migrated = rng.choice(["", "kubernetes.io/portworx-volume"])
            history.put(csi_node(on, rng.choice([None, 0, 1, 2, 2, 3]), driver, migrated))
        case 4:
            mode = rng.choice(["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"])
            history.put(*rng.choice([bound(name, mode), [claim(name, of="dynamic", mode=mode)]]))
        case 5:
            held = {"claimRef": {"namespace": "default", "name": "another"}}
            csi = {"driver": driver, "volumeHandle": f"pv-{rng.choice(CLAIMS)}"}
            history.put(volume(f"pv-{name}", csi=csi, **held))
        case 6:
            history.put(storage_class("dynamic", driver), node(on))
        case 7:  # Of a volume that no pod mounts, which the offline controller leaves attached
            csi = {"driver": DRIVER, "volumeHandle": f"pv-{name}"}
            history.put(volume("twin", of="other", csi=csi), attachment("twin", on))
        case _:
            kinds = ["Pod", "Pod", "CSINode", "VolumeAttachment", "Node", "PersistentVolume"]
            history.drop(rng.choice(kinds), rng)


def busy_cluster():
    objects = [storage_class("dynamic", DRIVER), *(each for name in CLAIMS for each in bound(name))]
    return History(*objects, *map(node, NAMES), *(csi_node(name, 2) for name in NAMES))


@settings(max_examples=settings().max_examples // 3)
@given(SEEDS)
def test_attach_counts_that_were_kept_equal_those_of_a_fresh_cluster(seed):
    rng, history = Random(seed), busy_cluster()
    for _ in range(6):
        for _ in range(4):
            disturb(history, rng)
            history.cluster.fits(pod("probe", *some_volumes(rng)))
        fresh = Memory(*history.objects.values())
        for name in CLAIMS:
            probe = pod("probe", name, *some_volumes(rng)[1:])
            assert history.cluster.fits(probe) == fresh.fits(probe)


@settings(max_examples=settings().max_examples // 3)
@given(SEEDS)
def test_a_hypothesis_is_filtered_as_the_cluster_rebuilt_that_way(seed):
    rng, history = Random(seed), busy_cluster()
    for _ in range(20):
        disturb(history, rng)
    cluster, nodes = history.cluster, history.cluster.nodes
    # Like kube-scheduler, PreFilter settles whether a ReadWriteOncePod claim is in use at all.
    shared = [
        n
        for n in CLAIMS
        if cluster.find(VOLUME_CLAIM, n).spec.access_modes != ("ReadWriteOncePod",)
    ]
    coming = {
        each.name: pod(
            f"to-{each.name}", *rng.sample(shared, min(len(shared), 2)), cpu=0, nodeName=each.name
        )
        for each in nodes
        if rng.random() < 0.5
    }
    for name, each in coming.items():
        cluster.scheduler.nominations.put(POD.convert(each), name)
    pods = nodes.pods(below_priority=1)
    leaves = np.array([rng.random() < 0.5 for _ in pods], np.bool_)
    probes = [pod("probe", *some_volumes(rng)) for _ in range(6)]
    supposed = [cluster.fits(probe, nodes.without(pods, leaves)) for probe in probes]
    for each in nodes:
        gone = {("Pod", p.name) for p in pods.take(leaves) if p.node_name == each.name}
        rebuilt = Memory(*(obj for key, obj in history.objects.items() if key not in gone))
        alone = [each.name in rebuilt.fits(probe) for probe in probes]
        rebuilt.put(coming.get(each.name, []))
        for probe, fits, fits_alone in zip(probes, supposed, alone, strict=True):
            assert (each.name in fits) == (fits_alone and each.name in rebuilt.fits(probe))
