from math import inf

from tests.kubelet.builders import GI, Bench, pod, pool
from tests.replay.helpers import replay

IMAGES = {"docker.io/library/app:latest": "10Gi", "old:1": "6Gi", "recent:1": "7Gi"}


def writer(usage, name="writer", image="app", **script):
    return pod(name, script={"usage.ephemeral-storage": usage} | script, image=image)


def bench_of(*pods, disk=0, **kubelet):
    return Bench(*pods, kubelet=kubelet, machine={"images": IMAGES, "imageDisk": disk})


def test_unused_images_go_before_pods_do():
    bench = bench_of(writer("70Gi"))
    assert bench.until(10**6) == [
        (10, "pressure", "DiskPressure"),
        (10, "images-deleted", "13Gi: old:1 and recent:1"),
        (310, "pressure-cleared", "DiskPressure"),
    ]
    assert bench.kubelet.images == {"docker.io/library/app:latest": 10 * GI}
    assert bench.kubelet.due == inf


def test_a_pod_goes_too_if_the_minimum_reclaim_is_not_reached():
    bench = bench_of(writer("70Gi"), evictionMinimumReclaim={"imagefs.available": "6Gi"})
    assert [what for _, what, _ in bench.until(10)] == ["pressure", "images-deleted", "evicted"]
    assert "available: 7Gi" in bench.heard[-1].message  # as it was before the images went


def test_images_on_a_disk_of_their_own_do_not_relieve_the_other():
    scratch = [{"name": "tmp", "emptyDir": {}}]
    bench = bench_of(pod("p", script={"usage.volume.tmp": "95Gi"}, volumes=scratch), disk="200Gi")
    assert bench.evicted(60) == ["p"]
    assert bench.kubelet.images.keys() == IMAGES.keys()


def test_the_periodic_collection_takes_the_longest_unused_and_spares_the_node_its_pressure():
    bench = bench_of(
        writer("0s=0, 1000s=50Gi"),
        writer("0", "brief", "old:1", duration="1m"),
        imageGCHighThresholdPercent=70,
        imageGCLowThresholdPercent=67,
    )
    assert bench.until(10**6) == [
        (60, "finished", "brief"),
        (1200, "images-deleted", "7Gi: recent:1"),
    ]


def test_a_deleted_image_is_pulled_again_and_is_then_safe_for_its_minimum_age():
    bench = bench_of(writer("70Gi"))
    bench.until(12)
    bench.start(writer("0", "brief", "recent:1", duration="1s"))
    assert "recent:1" in bench.kubelet.images
    assert bench.evicted(60) == ["writer"]
    assert "recent:1" in bench.kubelet.images


def test_the_scheduler_stops_favouring_a_node_whose_image_was_deleted():
    def home(usage):
        full = pool("a", kubelet={}, machine={"images": {"old:1": "6Gi"}})
        larger = pool("b", capacity={"cpu": 8, "memory": "16Gi"})
        hog = pod("hog", script={"usage.ephemeral-storage": usage}, node="a-0")
        late = pod("late", script={"arrival": "1h"}, image="old:1", cpu=1)
        return [e.node for e in replay(full, larger, hog, late).events if e.event == "bound"][-1]

    assert (home("1Gi"), home("82Gi")) == ("a-0", "b-0")
