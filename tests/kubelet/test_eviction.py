import pickle
from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan import Simulation
from bayplan._kubelet.eviction import EvictionManager
from bayplan._kubelet.images import ImageManager
from bayplan._kubelet.status import StatusReporter
from bayplan._release import Release
from bayplan.testing import node
from tests.kubelet.builders import Bench, pod, pool, workload
from tests.replay.helpers import replay, told

HARD = {"evictionHard": {"memory.available": "1Gi"}}
DISK = "ephemeral-storage"


def soft(level="2Gi", grace="1m", **more):
    return {
        "evictionSoft": {"memory.available": level},
        "evictionSoftGracePeriod": {"memory.available": grace},
        **more,
    }


def test_a_hard_threshold_evicts_at_the_next_check_and_pressure_outlasts_it():
    bench = Bench(pod("leak", "0s=0, 800s=8Gi", memory="1Gi"), kubelet=HARD)
    assert bench.kubelet.due == 700  # Exactly 1Gi is left then, which is still enough.
    assert bench.until(10**7) == [
        (710, "pressure", "MemoryPressure"),
        (710, "evicted", "leak"),
        (1011, "pressure-cleared", "MemoryPressure"),
    ]
    assert bench.heard[1].message == (
        "The node was low on resource: memory. Threshold quantity: 1Gi, available: 966367642. "
        "Container main was using 7623566950, request is 1Gi, has larger consumption of memory. "
    )
    assert bench.kubelet.due == inf


def test_a_soft_threshold_sets_the_condition_at_once_and_evicts_after_its_grace():
    bench = Bench(pod("big", "6500Mi"), kubelet=soft())
    assert bench.until(99) == [(10, "pressure", "MemoryPressure"), (70, "evicted", "big")]


def test_a_dip_starts_the_grace_period_again():
    bench = Bench(pod("big", "45s=7Gi, 50s=1Gi, 55s=7Gi"), kubelet=soft())
    assert bench.until(200) == [(10, "pressure", "MemoryPressure"), (120, "evicted", "big")]


def test_pods_go_one_at_a_time_by_request_then_priority_then_excess():
    bench = Bench(
        pod("within", "2Gi", memory="2Gi", priority=-5),
        pod("critical", "2100Mi", priority=2_000_000_000),
        pod("important", "2Gi", priority=10),
        pod("slightly-over", "1100Mi", memory="1Gi"),
        pod("far-over", "500Mi"),
        kubelet={"evictionHard": {"memory.available": "6Gi"}},
    )
    evictions = [(time, name) for time, what, name in bench.until(60) if what == "evicted"]
    assert evictions == [(10, "far-over"), (11, "slightly-over"), (12, "important"), (13, "within")]
    assert bench.kubelet.conditions == ["MemoryPressure"]
    assert bench.kubelet.due == inf  # Pressure that can never end costs nothing either.


@pytest.mark.parametrize(("reclaim", "victims"), [("0", 1), ("1Gi", 2), ("30%", 4)])
def test_minimum_reclaim_evicts_beyond_the_threshold(reclaim, victims):
    kubelet = HARD | {"evictionMinimumReclaim": {"memory.available": reclaim}}
    bench = Bench(*(pod(f"p{i}", "750Mi") for i in range(10)), kubelet=kubelet)
    assert len(bench.evicted(60)) == victims


def test_what_is_reserved_counts_as_used():
    kubelet = HARD | {"systemReserved": {"memory": "2Gi"}}
    assert Bench(pod("fits", "5Gi"), kubelet=kubelet).evicted(60) == []
    assert Bench(pod("over", "5121Mi"), kubelet=kubelet).evicted(60) == ["over"]


def test_a_node_with_no_kubelet_settings_evicts_when_it_is_full():
    assert Bench(pod("fits", "8Gi")).evicted(60) == []
    assert Bench(pod("over", "8193Mi")).evicted(60) == ["over"]


@pytest.mark.parametrize(
    ("usage", "spec", "condition"),
    [
        ({DISK: "84Gi"}, {}, None),
        ({DISK: "86Gi"}, {}, "DiskPressure"),  # imagefs's 15% is of the same disk
        ({DISK: "95Gi"}, {"machine": {"imageDisk": "200Gi"}}, None),
        ({DISK: "171Gi"}, {"machine": {"imageDisk": "200Gi"}}, "DiskPressure"),
        ({"volume.tmp": "89Gi"}, {"machine": {"imageDisk": "200Gi"}}, None),
        ({"volume.tmp": "91Gi"}, {"machine": {"imageDisk": "200Gi"}}, "DiskPressure"),
        ({"volume.shm": "8Gi"}, {}, "MemoryPressure"),
        ({"inodes": "940"}, {"machine": {"inodes": 1000}}, None),
        ({"inodes": "960"}, {"machine": {"inodes": 1000}}, "DiskPressure"),
        ({"pids": "999"}, {"machine": {"pids": 1000}}, None),  # it has no default threshold
        (
            {"pids": "901"},
            {"machine": {"pids": 1000}, "kubelet": {"evictionHard": {"pid.available": "10%"}}},
            "PIDPressure",
        ),
        ({DISK: "99Gi"}, {"kubelet": HARD}, None),  # one threshold drops the defaults
    ],
)
def test_signals(usage, spec, condition):
    volumes = [{"name": "tmp", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}]
    script = {f"usage.{name}": size for name, size in usage.items()}
    bench = Bench(pod("p", script=script, volumes=volumes), **{"kubelet": {}} | spec)
    expected = [(10, "pressure", condition), (10, "evicted", "p")] if condition else []
    assert bench.until(60) == expected


def test_memory_is_dealt_with_before_disk():
    bench = Bench(pod("disk", script={f"usage.{DISK}": "95Gi"}), pod("memory", "8Gi"), kubelet={})
    assert bench.evicted(60) == ["memory", "disk"]


@pytest.mark.parametrize(
    ("usage", "message"),
    [
        (
            {"volume.tmp": "0s=0, 1h=2Gi"},
            'Usage of EmptyDir volume "tmp" exceeds the limit "1Gi". ',
        ),
        (
            {DISK: "0s=0, 1h=4Gi"},
            'Container main exceeded its local ephemeral storage limit "2Gi". ',
        ),
        (
            {DISK: "2Gi", f"{DISK}.side": "2Gi", "volume.tmp": "30m=0, 31m=1Gi"},
            "Pod ephemeral local storage usage exceeds the total limit of containers 4Gi. ",
        ),
    ],
)
def test_a_pod_over_its_own_storage_limit_goes_without_any_pressure(usage, message):
    script = {f"usage.{name}": size for name, size in usage.items()}
    volumes = [{"name": "tmp", "emptyDir": {"sizeLimit": "1Gi"}}]
    document = pod("p", script=script, limits={DISK: "2Gi"}, volumes=volumes)
    document["spec"]["containers"].append({"name": "side", "resources": {"limits": {DISK: "2Gi"}}})
    bench = Bench(document, kubelet={})
    assert bench.until(10**6) == [(1810, "evicted", "p")]
    assert bench.heard[0].message == message
    assert Bench(document, kubelet={"localStorageCapacityIsolation": False}).until(10**6) == []


def test_a_memory_limit_kills_the_container_and_spares_the_node():
    bench = Bench(pod("leak", "0s=0, 100s=10Gi", limits={"memory": "2Gi"}), kubelet=HARD)
    kills = [time for time, what, _ in bench.until(170) if what == "oom-killed"]
    assert kills == [20, 40, 70, 110, 170]  # restarts at once, then after 10, 20 and 40 s
    assert bench.kubelet.conditions == []


def test_a_killed_pod_that_may_not_restart_is_gone():
    bench = Bench(pod("once", "3Gi", limits={"memory": "2Gi"}, restart_policy="Never"))
    assert bench.until(999) == [(0, "oom-killed", "once")]
    assert not bench.kubelet.runs


TOLERANT = [{"operator": "Exists"}]


@pytest.mark.parametrize(
    ("hog", "fields", "admitted"),
    [
        ("memory", {}, False),
        ("memory", {"cpu": "1m"}, True),
        ("memory", {"tolerations": TOLERANT}, True),
        (DISK, {"cpu": 1, "tolerations": TOLERANT}, False),
        (DISK, {"priority": 2_000_000_000}, True),
    ],
)
def test_admission_under_pressure(hog, fields, admitted):
    usage = {"memory": "8Gi", DISK: "99Gi"}[hog]
    bench = Bench(pod("hog", script={f"usage.{hog}": usage}), kubelet={})
    bench.until(60)
    rejection = bench.rejection(pod("new", **fields))
    condition = bench.kubelet.conditions[0]
    refusal = ("Evicted", f"The node had condition: [{condition}]. ")
    assert rejection == (None if admitted else refusal)


def test_admission_checks_what_a_scheduler_should_have():
    def on_port(name):
        document = pod(name, cpu=1)
        document["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        return document

    bench = Bench(on_port("first"), taints=[{"key": "held", "effect": "NoExecute"}])
    assert bench.rejection(pod("big", cpu="3001m")).message == (
        "Pod was rejected: Node didn't have enough resource: cpu, "
        "requested: 3001, used: 1000, capacity: 4000"
    )
    assert bench.rejection(pod("picky", node_selector={"a": "b"})).reason == "NodeAffinity"
    assert bench.rejection(on_port("second")).reason == "NodePorts"
    assert bench.rejection(pod("plain")).reason == "TaintToleration"
    assert bench.rejection(pod("fits", cpu=3, tolerations=TOLERANT)) is None


def test_inodes_rank_by_priority_and_then_by_count_less_the_bytes_requested():
    def using(name, inodes, **fields):
        return pod(name, script={"usage.inodes": str(inodes), f"usage.{DISK}": "0"}, **fields)

    asks = using("asks-for-disk", 4000)
    asks["spec"]["containers"][0]["resources"] = {"requests": {DISK: "1Mi"}}
    bench = Bench(
        *(using("few", 1000), asks, using("many", 3000), using("idle", 0, priority=-1)),
        kubelet={
            "evictionHard": {"nodefs.inodesFree": "3000"},
            "evictionMinimumReclaim": {"nodefs.inodesFree": "70%"},
        },
        machine={"inodes": 10000},
    )
    assert bench.evicted(60) == ["idle", "many", "few", "asks-for-disk"]
    assert bench.heard[1].message == (
        "The node was low on resource: inodes. Threshold quantity: 3k, available: 2k. "
    )


@pytest.mark.parametrize(
    ("given", "quoted"),
    [
        ("1.5Gi", "1536Mi"),
        ("2000M", "2G"),
        (2**30, "1073741824"),
        ("15e8", "1500e6"),
        ("25%", "2Gi"),
    ],
)
def test_a_threshold_is_quoted_in_the_style_it_was_written_in(given, quoted):
    bench = Bench(pod("p", "8Gi"), kubelet={"evictionHard": {"memory.available": given}})
    bench.until(10)
    assert f"Threshold quantity: {quoted}, available: 0." in bench.heard[1].message


def test_containers_that_use_what_they_request_are_not_blamed():
    document = pod("p", memory="7Gi")
    document["spec"]["containers"].append({"name": "idle"})
    bench = Bench(document, kubelet={"evictionHard": {"memory.available": "2Gi"}})
    assert bench.evicted(10) == ["p"]
    assert bench.heard[1].message.endswith("available: 1Gi. ")


@pytest.mark.parametrize(("release", "evicted"), [("1.36", []), ("1.37", ["p"])])
def test_a_sidecar_is_held_to_its_storage_limit_from_1_37(release, evicted):
    document = pod("p", script={f"usage.{DISK}.side": "2Mi"}, limits={DISK: "8Mi"})
    side = {"name": "side", "restartPolicy": "Always", "resources": {"limits": {DISK: "1Mi"}}}
    document["spec"]["initContainers"] = [side]
    assert Bench(document, kubelet={}, release=release).evicted(60) == evicted


@pytest.mark.parametrize(
    ("release", "fate"), [("1.36", (600, "oom-killed", "p")), ("1.37", (510, "evicted", "p"))]
)
def test_huge_pages_pass_for_available_memory_until_1_37(release, fate):
    capacity = {"cpu": 4, "memory": "8Gi", "hugepages-2Mi": "2Gi"}
    leak = pod("p", "0s=0, 800s=8Gi", restart_policy="Never")
    assert Bench(leak, capacity=capacity, kubelet=HARD, release=release).until(700)[-1] == fate


@pytest.mark.parametrize(
    ("longest", "own", "release", "stopped"),
    [(0, 30, "1.34", 70), (45, 90, "1.34", 115), (45, 20, "1.34", 90), (45, 20, "1.31", 115)],
)
def test_a_soft_eviction_gives_the_shorter_grace_period(longest, own, release, stopped):
    big = pod("big", "6500Mi", termination_grace_period_seconds=own)
    bench = Bench(big, kubelet=soft(evictionMaxPodGracePeriod=longest), release=release)
    assert bench.until(200)[1:] == [(stopped, "evicted", "big")]


def test_a_hard_eviction_gives_no_grace_period():
    bench = Bench(pod("big", "7500Mi"), kubelet=HARD | {"evictionMaxPodGracePeriod": 30})
    assert bench.until(60)[1:] == [(10, "evicted", "big")]


def test_nothing_is_checked_or_freed_while_a_pod_terminates():
    kubelet = soft(evictionMaxPodGracePeriod=30) | HARD
    slow = pod("slow", "1Gi", cpu=4, priority=-1)
    bench = Bench(slow, pod("leak", "75s=5500Mi, 80s=7Gi"), kubelet=kubelet)
    assert bench.evicted(99) == []  # The hard threshold has been met since before 80 s.
    assert bench.rejection(pod("next", cpu=1)).reason == "OutOfcpu"
    assert bench.until(140) == [(100, "evicted", "slow"), (131, "evicted", "leak")]


def test_a_pod_that_runs_out_of_memory_while_it_terminates_is_not_restarted():
    leak = pod("leak", "70s=7Gi, 90s=9Gi")
    bench = Bench(leak, kubelet=soft(evictionMaxPodGracePeriod=30))
    assert bench.until(200)[1:] == [(80, "evicted", "leak")]


def test_the_kernel_kills_by_qos_when_memory_runs_out_between_two_checks():
    def once(name, usage, **fields):
        return pod(name, usage, restart_policy="Never", **fields)

    fixed = {"cpu": 1, "memory": "20Gi"}
    bench = Bench(
        once("guaranteed", "11s=0, 19s=16Gi", limits=fixed, **fixed),
        once("large-request", "1Gi", memory="4Gi"),
        once("small-request", "1Gi", memory="1Gi", priority=1000),
        once("node-critical", "1Gi", priority_class_name="system-node-critical"),
        once("best-effort", "1Gi", priority=2_000_000_000),
        kubelet={"systemReserved": {"memory": "1Gi"}},
    )
    assert bench.until(60) == [
        (12.5, "oom-killed", "best-effort"),
        (13, "oom-killed", "small-request"),
        (13.5, "oom-killed", "large-request"),
        (14, "oom-killed", "guaranteed"),
    ]
    assert {each.message for each in bench.heard} == {"its node ran out of memory"}


def test_a_burstable_pod_far_over_its_request_is_killed_before_a_small_best_effort_one():
    spike = pod("spike", "11s=0, 19s=8Gi", memory="1Gi")
    bench = Bench(pod("small", "1Gi"), spike, kubelet={})
    assert bench.until(19) == [(18, "oom-killed", "spike"), (18, "restarted", "spike")]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_replacing_pods_that_are_killed_as_they_start_takes_time(kind):
    doomed = workload(kind, pod("huge", "9Gi", restart_policy="Never"))
    kills = told(replay(pool(kubelet={}), doomed, until=10), "oom-killed")
    assert [time for time, _, _ in kills] == [0, 1, 3, 7]


def test_a_pod_over_its_own_limit_is_killed_before_it_harms_others():
    over = pod("over", "9Gi", limits={"memory": "1Gi"}, memory="1Gi", restart_policy="Never")
    assert Bench(pod("other", "1Gi"), over, kubelet={}).until(60) == [(0, "oom-killed", "over")]


def test_a_node_declares_features_from_the_release_that_asks_for_them():
    kubelet = Bench().kubelet
    before, after = (
        StatusReporter("n", {}, "198.18.0.1", Release(version)).status(kubelet, 0)
        for version in ("1.35", "1.36")
    )
    assert "declaredFeatures" not in before
    assert after["declaredFeatures"] == ["RestartAllContainersOnContainerExits"]


def test_status_keeps_transition_times_and_announces_each_change_once():
    machine = {"images": {"small:1": "1Mi", "large:1": "1Gi", "middle:1": "9Mi"}}
    bench = Bench(pod("big", "6500Mi"), kubelet=soft(nodeStatusMaxImages=2), machine=machine)
    reporter = StatusReporter("n", {}, "198.18.0.1")
    reporter.status(bench.kubelet, 0)
    assert reporter.events == [
        *("NodeHasSufficientMemory", "NodeHasNoDiskPressure", "NodeHasSufficientPID", "NodeReady")
    ]
    bench.until(10)
    reporter.status(bench.kubelet, 10)
    for cordoned in (False, True, True):
        reporter.cordoned(cordoned)
    status = reporter.status(bench.kubelet, 25)
    memory, *_, ready = status["conditions"]
    assert memory == {
        "type": "MemoryPressure",
        "status": "True",
        "reason": "KubeletHasInsufficientMemory",
        "message": "kubelet has insufficient memory available",
        "lastHeartbeatTime": "1970-01-01T00:00:25Z",
        "lastTransitionTime": "1970-01-01T00:00:10Z",
    }
    assert ready["lastTransitionTime"] == "1970-01-01T00:00:00Z"
    assert [image["names"] for image in status["images"]] == [["large:1"], ["middle:1"]]
    assert reporter.events[4:] == ["NodeHasInsufficientMemory", "NodeNotSchedulable"]


def curves(most):
    points = st.dictionaries(st.integers(0, 300), st.integers(0, most), min_size=1, max_size=4)
    return points.map(lambda p: ", ".join(f"{age}={p[age]}Gi" for age in sorted(p)))


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 100),
            curves(5),
            curves(60),
            st.integers(0, 400),
            st.sampled_from([0, 1, 2_000_000_000]),
            st.sampled_from([None, {"memory": "4Gi"}, {DISK: "50Gi"}]),
        ),
        min_size=2,
        max_size=6,
    ),
    st.sampled_from(["0s", "25s", "1m"]),
    st.sampled_from(["0", "2Gi"]),
    st.sampled_from(["1s", "30s", "95s"]),
    st.sampled_from([0, 15]),
)
def test_skipping_looks_changes_nothing(pods, grace, reclaim, transition, to_stop):
    kubelet = soft("3Gi", grace, evictionPressureTransitionPeriod=transition)
    kubelet["evictionMinimumReclaim"] = {"memory.available": reclaim}
    kubelet |= {"imageGCHighThresholdPercent": 70, "imageGCLowThresholdPercent": 60}
    kubelet["evictionMaxPodGracePeriod"] = to_stop
    machine = {"images": {"image-0": "9Gi", "image-1": "9Gi", "unused": "9Gi"}}

    def every_period(self, runs, after):
        return 300 * (after // 300 + 1)

    def story():
        bench, time = Bench(kubelet=kubelet, machine=machine), 0
        for number, (gap, memory, disk, duration, priority, limits) in enumerate(pods):
            bench.until(time := time + gap)
            script = {f"usage.{DISK}": disk, "duration": str(duration)}
            bench.start(
                pod(f"p{number}", memory, script, limits, f"image-{number % 3}", priority=priority)
            )
        bench.until(time + 600)
        return [(n.at, n.what, n.reason, n.run and n.run.pod.name, n.message) for n in bench.heard]

    skipping = story()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EvictionManager, "due", lambda self, runs, after: self.next_check(after))
        patch.setattr(ImageManager, "due", every_period)
        assert story() == skipping


def test_a_copy_treats_a_node_that_has_yet_to_join_as_the_original_does():
    late = node("late", memory="1Gi")
    late["metadata"]["annotations"] = {"bayplan/arrival": "10"}
    hog = pod("hog", script={"usage.memory": "0s=0, 1m=2Gi"})
    sim = Simulation(late, hog, timed=True)
    copies = sim.fork(), pickle.loads(pickle.dumps(sim))
    for each in (sim, *copies):
        each.run()
    assert [each.history().events for each in copies] == [sim.history().events] * 2
