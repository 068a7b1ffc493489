"""The three formats of instance types, and allocatable as Karpenter works it out for AWS."""

import json

import pytest

from bayplan import InputError
from bayplan._manifests.instance_types import InstanceTypes, NodeClass, Offering
from bayplan._manifests.manifest import Warnings
from bayplan._objects import ZONE
from bayplan._objects.node import INSTANCE_TYPE
from bayplan.testing import node
from tests import manual
from tests.worlds import unstarted

MI, GI = 2**20, 2**30
AWS = "karpenter.k8s.aws/instance-"


def ec2(name="x9.xlarge", arch="x86_64", **more):
    """An invented type: 4 cores, 16 GiB, and 4 interfaces of 15 addresses on its default card."""
    cards = [{"NetworkCardIndex": n, "MaximumNetworkInterfaces": 4} for n in (0, 1)]
    network = {"MaximumNetworkInterfaces": 8, "Ipv4AddressesPerInterface": 15}
    return {
        "InstanceType": name,
        "SupportedUsageClasses": ["capacity-block", "on-demand", "spot"],
        "ProcessorInfo": {"SupportedArchitectures": [arch]},
        "VCpuInfo": {"DefaultVCpus": 4},
        "MemoryInfo": {"SizeInMiB": 16384},
        "NetworkInfo": network | {"NetworkCards": cards},
        **more,
    }


@pytest.fixture
def saved(tmp_path):
    def save(*contents):
        paths = []
        for number, each in enumerate(contents):
            is_csv = isinstance(each, str)
            paths.append(tmp_path / f"{number}.{'csv' if is_csv else 'json'}")
            paths[-1].write_text(each if is_csv else json.dumps(each), encoding="utf-8")
        return list(map(str, paths))

    return save


# The hypervisor takes 1,229Mi. 58 pods reserve 255 + 11 * 58 = 893Mi, and eviction 100Mi.
@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, {"cpu": 3920, "memory": 14162 * MI, "pods": 58, "ephemeral-storage": 17 * GI}),
        ({"kubelet": {"maxPods": 110}}, {"pods": 110, "memory": 14162 * MI}),
        (
            {"kubelet": {"maxPods": 110}, "amiSelectorTerms": [{"alias": "bottlerocket@latest"}]},
            {"pods": 110, "memory": (14162 - 11 * 52) * MI},
        ),
        ({"kubelet": {"podsPerCore": 5}}, {"pods": 20}),
        (
            {"kubelet": {"kubeReserved": {"cpu": "200m"}, "systemReserved": {"cpu": "100m"}}},
            {"cpu": 3700, "memory": 14162 * MI},
        ),
        ({"kubelet": {"evictionHard": {"memory.available": "1Gi"}}}, {"memory": 13238 * MI}),
        (
            {"kubelet": {"evictionHard": {"nodefs.available": "100%"}}},
            {"ephemeral-storage": 19 * GI},
        ),
        (
            {"blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100Gi"}}]},
            {"ephemeral-storage": 89 * GI},
        ),
        ({"instanceStorePolicy": "RAID0"}, {"ephemeral-storage": 180 * 10**9 - GI}),
    ],
)
def test_allocatable_follows_the_node_class(saved, spec, expected):
    listing = {"InstanceTypes": [ec2(InstanceStorageInfo={"TotalSizeInGB": 200})]}
    (read,) = InstanceTypes(saved(listing)).given.values()
    allocatable = read.size(NodeClass.of(spec)).allocatable
    assert {name: allocatable[name] for name in expected} == expected


def test_aws_types_get_karpenters_labels_and_devices_and_a_tables_prices(saved):
    gpus = [{"Name": "Z 1", "Manufacturer": "NVIDIA", "Count": 2, "MemoryInfo": {"SizeInMiB": 9}}]
    listing = [ec2("g7g-flex.xlarge", "arm64", GpuInfo={"Gpus": gpus}), ec2("mac.x", "arm64_mac")]
    warnings, prices = Warnings(), "name,price,zones\ng7g-flex.xlarge,0.5,a\ng7g-flex.xlarge,0.6,b"
    files = saved(prices, {"InstanceTypes": listing, "NextToken": "more"})
    types = InstanceTypes(files, (), warnings)
    (read,) = types.given.values()
    labels = {"category": "g", "generation": "7", "family": "g7g-flex", "gpu-name": "z-1"}
    assert {key: read.labels[AWS + key] for key in labels} == labels
    allocatable = read.size().allocatable
    assert (allocatable["nvidia.com/gpu"], allocatable["memory"]) == (2, 14103 * MI)
    found = [types.price_of({INSTANCE_TYPE: read.name, ZONE: zone}) for zone in ("a", "b", "c", "")]
    assert found == [0.5, 0.6, None, 0.6]
    assert Offering("", "spot") in read.offerings
    assert "instance types are missing" in warnings.lines()[0]


def test_kwoks_format(saved):
    def offering(price, zones, available=True):
        requirement = {"key": ZONE, "operator": "In", "values": zones}
        return {"Price": price, "Available": available, "Requirements": [requirement]}

    offerings = [offering(0.1, ["a", "b"]), offering(0.01, ["c"], available=False)]
    listing = [{"name": "c-2", "resources": {"cpu": "2", "memory": "1Gi"}, "offerings": offerings}]
    (read,) = InstanceTypes(saved(listing)).given.values()
    assert read.size().allocatable == {"cpu": 1900, "memory": 1014 * MI, "pods": 110}
    assert read.offerings == (("a", "on-demand", 0.1), ("b", "on-demand", 0.1))


@pytest.mark.parametrize(
    "text",
    [
        "name,cpu,memory,pods,price\nn2,4,16Gi,58,0.25\n",
        "Our types\r\n\r\nName;CPU;Memory;Pods;Price\r\nn2;4;16 GiB;58,0;0,25 €\r\n",
        "price\tname\tmemory\tcpu\tpods\n$0.25\tn2\t16384Mi\t4000m\t58",
    ],
)
def test_a_table_as_people_save_it(saved, text):
    warnings = Warnings()
    (read,) = InstanceTypes(saved(text), (), warnings).given.values()
    assert (read.size().allocatable["memory"], read.offerings[0].price) == (14162 * MI, 0.25)
    assert "allocatable is estimated" in warnings.lines()[0]


def test_the_manuals_table(saved):
    (text,) = manual.blocks("pools.md", "csv")
    given = InstanceTypes(saved(text)).given
    assert given["g2-standard-8"].size().allocatable["nvidia.com/gpu"] == 1
    assert given["n2-standard-8"].size().allocatable["cpu"] == 7910


@pytest.mark.parametrize(
    ("manufacturer", "resource"),
    [
        ("Nvidia", "nvidia.com/gpu"),
        ("amd", "amd.com/gpu"),
        ("HABANA", "habana.ai/gaudi"),
        ("Acme", ""),
    ],
)
def test_a_gpu_counts_in_any_letter_case_or_gets_a_warning(saved, manufacturer, resource):
    gpus = {"Gpus": [{"Manufacturer": manufacturer, "Count": 2}]}
    listing, warnings = (
        [ec2(arch="X86_64", GpuInfo=gpus, SupportedUsageClasses=["Spot"])],
        Warnings(),
    )
    (read,) = InstanceTypes(saved(listing), (), warnings).given.values()
    devices = {name: count for name, count in read.size().allocatable.items() if "/" in name}
    assert devices == ({resource: 2} if resource else {})
    assert read.offerings == (Offering("", "spot"),)
    said = ["x9.xlarge: its GPUs are not counted" in line for line in warnings.lines()]
    assert said == ([] if resource else [True])


@pytest.mark.parametrize(
    ("row", "arch", "is_doubted"),
    [
        ("t,,kubernetes.io/arch=arm64", "arm64", False),
        ("m7g.large,aarch64,", "arm64", False),
        ("m7g.large,,", "amd64", True),
        ("g5.xlarge,,", "amd64", False),
    ],
)
def test_the_architecture_is_taken_from_either_column_or_doubted(saved, row, arch, is_doubted):
    warnings = Warnings()
    table = f"name,arch,labels,cpu,memory,allocatable_memory\n{row},4,16Gi,14Gi"
    (read,) = InstanceTypes(saved(table), (), warnings).given.values()
    assert read.labels["kubernetes.io/arch"] == arch
    assert ["give its arch" in line for line in warnings.lines()] == [True] * is_doubted


def test_numbered_zones_with_a_comma_between_them_are_not_a_fraction(saved):
    (read,) = InstanceTypes(saved("name;cpu;memory;zones;price\nt;4;16Gi;1,2;0,5")).given.values()
    assert read.offerings == (("1", "on-demand", 0.5), ("2", "on-demand", 0.5))


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("name,cpu,memory\na,4,16", "line 2: memory: '16' is 16 bytes: give a unit"),
        ("name,cpu,memory\na,4,16384", "give a unit"),
        ("name,price\na,free", "line 2: price: 'free' is not a price"),
        ("name,cpu,ram,price\na,4,16Gi,1", "the header lacks memory"),
        ("name,price\na,-1", "is not a price"),
        ("name;price\na;1.224", "could be thousands or a fraction"),
        ('name,price\na,"$1,224"', "could be thousands or a fraction"),
        ('name,cpu,memory\na,64,"1,024 GiB"', "could be thousands or a fraction"),
        ("name;cpu;memory\na;64;1.024 GiB", "could be thousands or a fraction"),
        (
            "name,cpu,memory,arch,labels\na,4,1Gi,amd64,kubernetes.io/arch=arm64",
            "line 2: arch is amd64, but the label kubernetes.io/arch is arm64",
        ),
        ("name,price\na,$1\nb,€1", "line 3: prices are in $ and €"),
        ("name,price\na,1\na,2", "line 3: a has a row already"),
        ("name,cpu,memory,zones\na,4,1Gi,x\na,8,1Gi,y", "an earlier row describes a otherwise"),
        ("name,cpu,memory,allocatable_cpu\na,4,1Gi,5", "allocatable_cpu: is more than cpu"),
        ("name,price,zones\na,1,west/a", "line 2: zones: as a label: 'west/a' is not a valid"),
        ("name,cpu,memory\n", "no rows below the header"),
        ({"kind": "Pod"}, "this is not a list of instance types"),
        ({"InstanceTypes": []}, "has no instance types"),
        ([{"InstanceType": "a.b"}], "instance type a.b: Object missing required field"),
        ([{"name": "a", "resources": {"cpu": 1}, "offerings": []}], "cpu and memory must be given"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, content, error):
    with pytest.raises(InputError) as raised:
        InstanceTypes(saved(content))
    assert error in str(raised.value)


def test_the_clusters_own_types_are_as_small_as_their_smallest_node(saved):
    labels = {INSTANCE_TYPE: "m6i.xlarge"}
    nodes = [node(z, zone=z, memory=m, labels=labels) for z, m in (("a", "15Gi"), ("b", "14Gi"))]
    world = unstarted(*nodes, instance_types=saved("name,price\nm6i.xlarge,0.2\nunused,1"))
    (seen,) = world.inventory.instance_types.known.values()
    assert (seen.size().allocatable["memory"], seen.labels[f"{AWS}family"]) == (14 * GI, "m6i")
    assert seen.offerings == (("a", "on-demand", 0.2), ("b", "on-demand", 0.2))
    assert seen.size(NodeClass.of({"kubelet": {"maxPods": 20}})).allocatable["pods"] == 20


def test_a_later_price_replaces_only_those_of_its_capacity_type_and_zone(saved):
    first = "name,cpu,memory,zones,price,spot_price\nt,4,16Gi,a b c,1,0.1"
    types = InstanceTypes(saved(first, "name,spot_price\nt,0.2", "name,price,zones\nt,2,b\nt,,c"))
    on_demand = [("a", "on-demand", 1), ("b", "on-demand", 2), ("c", "on-demand", 1)]
    spot = [(zone, "spot", 0.2) for zone in "abc"]
    assert sorted(types.given["t"].offerings) == sorted(on_demand + spot)
    assert types.price_of({INSTANCE_TYPE: "t", ZONE: "b"}) == 2
