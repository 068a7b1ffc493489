import json

import pytest
import yaml

from bayplan._errors import InputError
from bayplan._objects import NODE
from tests.kubelet.builders import GI, MI, allocatable, pool
from tests.manifests.builders import load
from tests.worlds import unstarted

MACHINE = {"cpu": 16, "memory": "32Gi", "ephemeral-storage": "100Gi"}
DOCUMENTED = {
    "kubeReserved": {"cpu": "1000m", "memory": "2Gi", "ephemeral-storage": "1Gi"},
    "systemReserved": {"cpu": "500m", "memory": "1Gi", "ephemeral-storage": "1Gi"},
    "evictionHard": {"memory.available": "500Mi", "nodefs.available": "10%"},
}
WHOLE = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": False}},
    "cgroupDriver": "systemd",
    "evictionMaxPodGracePeriod": 30,
    "evictionPressureTransitionPeriod": "0s",
    "kubeReservedCgroup": "/runtime.slice",
    "systemReservedCgroup": "/system.slice",
    "readOnlyPort": 0,
    "podPidsLimit": -1,
    "imageMinimumGCAge": "0s",
    "imageMaximumGCAge": "0s",
    **DOCUMENTED,
}
# 10% as a float32 is a little more than a tenth.
EXPECTED = {"cpu": 14500, "memory": 29196 * MI, "ephemeral-storage": 88 * GI - 160, "pods": 110}


def test_the_example_in_the_kubernetes_documentation():
    assert allocatable(capacity=MACHINE, kubelet=DOCUMENTED) == EXPECTED


def test_without_a_kubelet_allocatable_is_capacity():
    whole = {"cpu": 16000, "memory": 32 * GI, "ephemeral-storage": 100 * GI, "pods": 110}
    assert allocatable(capacity=MACHINE) == whole


@pytest.mark.parametrize(
    ("kubelet", "expected"),
    [
        ({}, {"memory": 32 * GI - 100 * MI, "ephemeral-storage": 90 * GI - 160}),
        ({"evictionHard": {"nodefs.available": "1Gi"}}, {"memory": 32 * GI}),
        ({"evictionHard": {}}, {"memory": 32 * GI, "ephemeral-storage": 100 * GI}),
        (
            {"evictionHard": {"nodefs.available": "1Gi"}, "mergeDefaultEvictionSettings": True},
            {"memory": 32 * GI - 100 * MI, "ephemeral-storage": 99 * GI},
        ),
        ({"evictionHard": {"memory.available": "25%"}}, {"memory": 24 * GI}),
        ({"evictionHard": {"memory.available": "100%"}}, {"memory": 32 * GI}),
        (
            {
                "evictionSoft": {"memory.available": "4Gi"},
                "evictionSoftGracePeriod": {"memory.available": "1m"},
            },
            {"memory": 32 * GI - 100 * MI},
        ),
        (DOCUMENTED | {"reservedSystemCPUs": "0-2,2,8"}, {"cpu": 12000, "memory": 29196 * MI}),
        ({"kubeReserved": {"cpu": 17, "memory": "33Gi"}}, {"cpu": 0, "memory": 0}),
        ({"kubeReserved": {"cpu": "600u"}, "systemReserved": {"cpu": "600u"}}, {"cpu": 15999}),
        ({"maxPods": 250}, {"pods": 250}),
        ({"podsPerCore": 2}, {"pods": 32}),
        ({"podsPerCore": 10}, {"pods": 110}),
        ({"localStorageCapacityIsolation": False}, {"ephemeral-storage": None}),
    ],
)
def test_what_the_kubelet_holds_back(kubelet, expected):
    left = allocatable(capacity=MACHINE, kubelet=kubelet)
    assert {name: left.get(name) for name in expected} == expected


def test_huge_pages_come_out_of_memory_and_unhealthy_devices_out_of_their_count():
    left = allocatable(
        capacity=MACHINE | {"hugepages-2Mi": "4Gi", "nvidia.com/gpu": 8},
        kubelet={"evictionHard": {}},
        machine={"unhealthyDevices": {"nvidia.com/gpu": 1}},
    )
    assert (left["memory"], left["hugepages-2Mi"], left["nvidia.com/gpu"]) == (28 * GI, 4 * GI, 7)


def test_huge_pages_stay_in_memory_without_a_kubelet():
    assert allocatable(capacity=MACHINE | {"hugepages-2Mi": "4Gi"})["memory"] == 32 * GI


@pytest.mark.parametrize(
    "text",
    [
        yaml.dump(WHOLE),
        yaml.dump_all(
            [{"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "InitConfiguration"}, WHOLE]
        ),
        json.dumps({"kubeletconfig": DOCUMENTED | {"enableServer": True, "evictionSoft": None}}),
    ],
    ids=["file", "kubeadm", "configz"],
)
def test_a_real_file_is_found_beside_the_pool(tmp_path, text):
    (tmp_path / "kubelet.conf").write_text(text)
    (tmp_path / "pool.yaml").write_text(yaml.dump(pool(capacity=MACHINE, kubelet="kubelet.conf")))
    assert load([tmp_path / "pool.yaml"]).objects[NODE][0].allocatable == EXPECTED


@pytest.mark.parametrize(
    ("kubelet", "fault"),
    [
        (WHOLE, None),
        ({"kubeReserved": {"memory": "32Gi"}}, "take 32868Mi of memory, and there is only 32Gi"),
        ({"systemReserved": {"ephemeral-storage": "95Gi"}}, "of ephemeral-storage"),
        ({"reservedSystemCPUs": "15"}, None),
        ({"reservedSystemCPUs": "0,16"}, "names CPU 16, and there are 16"),
        (WHOLE | {"reservedSystemCPUs": "0"}, "together with kubeReservedCgroup"),
        ({"kind": "KubeletConfiguration", "cpuManagerPolicy": "static"}, "needs some CPU"),
        ({"evictionMinimumReclaim": {"pid.available": "0%"}}, "but not 0%"),
        ({"imageGCHighThresholdPercent": 75}, "imageGCLowThresholdPercent, 80, must be below"),
        (WHOLE | {"evictionMaxPodGracePeriod": "30s"}, "evictionMaxPodGracePeriod: Expected `int`"),
    ],
)
def test_a_configuration_on_which_a_kubelet_would_not_start_gets_a_warning(kubelet, fault):
    warnings = unstarted(pool(capacity=MACHINE, kubelet=kubelet)).all_warnings()
    said = [line for line in warnings if line.startswith("NodePool general: a real kubelet would")]
    assert fault in said[0] if fault else not said


def test_a_misspelt_setting_for_images_gets_a_warning():
    (warning,) = unstarted(pool(kubelet=WHOLE | {"imageGcLowThresholdPercent": 9})).all_warnings()
    assert warning.endswith("(did you mean imageGCLowThresholdPercent?)")


def test_a_fault_in_the_file_names_the_file(tmp_path):
    (tmp_path / "kubelet.conf").write_text(yaml.dump(WHOLE | {"evictionHard": {"memory": "1Gi"}}))
    with pytest.raises(InputError, match=r"kubelet\.conf: evictionHard\.memory: is not an evict"):
        allocatable(kubelet=str(tmp_path / "kubelet.conf"))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"kubelet": "absent.yaml"}, "spec.kubelet: absent.yaml: No such file"),
        ({"kubelet": {"maxPod": 3}}, "spec.kubelet.maxPod: .*did you mean maxPods"),
        ({"kubelet": WHOLE | {"evictionhard": {}}}, "did you mean evictionHard"),
        ({"kubelet": {"maxPods": -1}}, "spec.kubelet.maxPods"),
        ({"kubelet": {"kubeReserved": {"gpu": 1}}}, "kubeReserved.gpu: only cpu"),
        ({"kubelet": {"kubeReserved": {"memory": "1GB"}}}, "kubeReserved.memory: '1GB'"),
        ({"kubelet": {"reservedSystemCPUs": "3-1"}}, "not a list of CPUs"),
        ({"kubelet": {"evictionHard": {"memory.available": "101%"}}}, "not a percentage"),
        ({"kubelet": {"evictionHard": {"memory.available": "0"}}}, "must be more than 0"),
        ({"kubelet": {"evictionSoft": {"pid.available": "9%"}}}, "GracePeriod.pid.available"),
        ({"kubelet": {"maxPods": 9}, "capacity": MACHINE | {"pods": 5}}, "as maxPods is 9"),
        ({"machine": {"unhealthyDevices": {"nvidia.com/gpu": 1}}}, "that many such devices"),
        ({"count": 0, "annotations": {"recovery": "1h"}}, "needs an earlier bayplan/failure"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(InputError, match=f"NodePool general: .*{message}"):
        allocatable(**spec)
