"""The output of `aws ec2 describe-instance-types`, and the list of Karpenter's kwok provider."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product
from typing import Annotated, Any

import msgspec

from bayplan._objects import ZONE, Fields, as_struct
from bayplan._objects.node import INSTANCE_TYPE
from bayplan._objects.quantity import ResourceList, in_units

from .instance_type import (
    ARCH,
    AWS,
    CAPACITY_TYPE,
    ON_DEMAND,
    OS,
    SPOT,
    InstanceType,
    Offering,
    aws_name_labels,
)
from .sizing import DEFAULT_PODS, GRAVITON_FIRMWARE, MIB, Hardware, Size

_KWOK = "karpenter.kwok.sh/instance-"
_KWOK_RESERVED = {"cpu": 100, "memory": 10 * MIB}
ARCHITECTURES = {"x86_64": "amd64", "amd64": "amd64", "arm64": "arm64", "aarch64": "arm64"}
_GPUS = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "habana": "habana.ai/gaudi"}

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
Price = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class _Requirement(Fields, frozen=True):
    key: str
    operator: str = "In"
    values: tuple[str, ...] = ()


class _KwokOffering(Fields, frozen=True):
    price: Price | None = None
    available: bool = True
    requirements: tuple[_Requirement, ...] = ()

    def spelt_out(self) -> Iterator[Offering]:
        allowed = {each.key: each.values for each in self.requirements if each.operator == "In"}
        if len(allowed) < len(self.requirements):
            raise ValueError("offerings: each requirement needs a key of its own, and operator In")
        for pair in product(allowed.get(ZONE, [""]), allowed.get(CAPACITY_TYPE, [ON_DEMAND])):
            yield Offering(*pair, self.price)


class _Kwok(Fields, frozen=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    resources: ResourceList
    offerings: tuple[dict[str, Any], ...]
    architecture: str = "amd64"
    operating_systems: tuple[str, ...] = ()


def kwok_type(document: object) -> InstanceType:
    given = as_struct(document, _Kwok)
    capacity = {"pods": DEFAULT_PODS} | in_units(given.resources, "resources")
    if not capacity.keys() >= _KWOK_RESERVED.keys():
        raise ValueError("resources: cpu and memory must be given")
    name, systems, cpu = given.name, given.operating_systems, str(given.resources["cpu"])
    labels = {
        INSTANCE_TYPE: name,
        ARCH: given.architecture,
        OS: "linux" if "linux" in systems or not systems else systems[0],
        f"{_KWOK}type": name,
        f"{_KWOK}family": family[1] if (family := re.match(r"(.*?)[.-]", name)) else name[:1],
        f"{_KWOK}size": size[1] if (size := re.fullmatch(r"\w+\.(\w+)", name)) else cpu,
        f"{_KWOK}cpu": cpu,
        f"{_KWOK}memory": str(given.resources["memory"]),
    }
    # The provider writes `Price` and `Requirements`, and reads them in any case.
    lowered = ({key.lower(): value for key, value in each.items()} for each in given.offerings)
    offered = [as_struct(each, _KwokOffering) for each in lowered]
    allocatable = {key: max(n - _KWOK_RESERVED.get(key, 0), 0) for key, n in capacity.items()}
    offerings = (one for each in offered if each.available for one in each.spelt_out())
    return InstanceType(name, labels, Size(capacity, allocatable), tuple(offerings))


class _Aws(msgspec.Struct, frozen=True, rename="pascal"):
    pass


class _Memory(_Aws, frozen=True):
    size: _Count = msgspec.field(name="SizeInMiB")


class _Cores(_Aws, frozen=True):
    count: _Count = 0


class _Device(_Aws, frozen=True):
    name: str = ""
    manufacturer: str = "aws"
    count: _Count = 0
    memory_info: _Memory = _Memory(0)
    core_info: _Cores = _Cores()


class _Devices(_Aws, frozen=True):
    gpus: tuple[_Device, ...] = ()
    accelerators: tuple[_Device, ...] = ()
    neuron_devices: tuple[_Device, ...] = ()


class _Processor(_Aws, frozen=True):
    supported_architectures: tuple[str, ...]
    manufacturer: str = ""
    sustained_clock_speed_in_ghz: Annotated[float, msgspec.Meta(ge=0, le=1000)] = 0


class _VCpus(_Aws, frozen=True):
    default_v_cpus: _Count


class _Card(_Aws, frozen=True):
    network_card_index: int = 0
    maximum_network_interfaces: _Count = 0
    baseline_bandwidth_in_gbps: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 0


class _Efa(_Aws, frozen=True):
    maximum_efa_interfaces: _Count = 0


class _Network(_Aws, frozen=True):
    ipv4_addresses_per_interface: _Count
    maximum_network_interfaces: _Count = 0
    network_cards: tuple[_Card, ...] = ()
    default_network_card_index: int = 0
    encryption_in_transit_supported: bool = False
    efa_info: _Efa = _Efa()

    @property
    def pods(self) -> int:
        """Pods get the spare addresses of one card's interfaces. Two more use the host's own."""
        cards = {c.network_card_index: c.maximum_network_interfaces for c in self.network_cards}
        interfaces = cards.get(self.default_network_card_index, self.maximum_network_interfaces)
        return interfaces and interfaces * (self.ipv4_addresses_per_interface - 1) + 2


class _Storage(_Aws, frozen=True):
    gigabytes: _Count = msgspec.field(default=0, name="TotalSizeInGB")
    nvme_support: str = ""


class _EbsBandwidth(_Aws, frozen=True):
    maximum_bandwidth_in_mbps: _Count = 0


class _Ebs(_Aws, frozen=True):
    ebs_optimized_support: str = ""
    ebs_optimized_info: _EbsBandwidth = _EbsBandwidth()


class _Ec2(_Aws, frozen=True):
    instance_type: str
    processor_info: _Processor
    v_cpu_info: _VCpus
    memory_info: _Memory
    network_info: _Network
    supported_usage_classes: tuple[str, ...] = (ON_DEMAND,)
    hypervisor: str = ""
    nitro_enclaves_support: str = ""
    instance_storage_info: _Storage = _Storage()
    ebs_info: _Ebs = _Ebs()
    gpu_info: _Devices = _Devices()
    inference_accelerator_info: _Devices = _Devices()
    neuron_info: _Devices = _Devices()


def aws_type(document: object, warn: Callable[[str], None]) -> InstanceType | None:
    """None for a type that cannot be a node, such as a Mac."""
    given = as_struct(document, _Ec2)
    name, network = given.instance_type, given.network_info
    supported = (ARCHITECTURES.get(a.lower()) for a in given.processor_info.supported_architectures)
    if not (arch := next(filter(None, supported), "")):
        return None
    devices = Counter({"vpc.amazonaws.com/efa": network.efa_info.maximum_efa_interfaces})
    for gpu in given.gpu_info.gpus:
        if resource := _GPUS.get(gpu.manufacturer.strip().lower()):
            devices[resource] += gpu.count
        else:
            warn(f"its GPUs are not counted, as their Manufacturer is none of {', '.join(_GPUS)}")
    for chip in given.neuron_info.neuron_devices:
        devices["aws.amazon.com/neuron"] += chip.count
        devices["aws.amazon.com/neuroncore"] += chip.count * chip.core_info.count
    cpu, memory = given.v_cpu_info.default_v_cpus * 1000, given.memory_info.size * MIB
    hardware = Hardware(
        {"cpu": cpu, "memory": memory, "pods": network.pods, **+devices},
        local_disks=given.instance_storage_info.gigabytes * 10**9,
        firmware_memory=GRAVITON_FIRMWARE if arch == "arm64" else 0,
    )
    labels = {INSTANCE_TYPE: name, ARCH: arch, OS: "linux"} | aws_name_labels(name)
    for key, value in _aws_facts(given).items():
        labels[AWS + key] = str(value).lower().replace(" ", "-")
    usage_classes = [each.lower() for each in given.supported_usage_classes]
    sold = (each for each in (ON_DEMAND, SPOT) if each in usage_classes)
    return InstanceType(name, labels, hardware, tuple(Offering("", each) for each in sold))


def _aws_facts(given: _Ec2) -> dict[str, object]:
    network, storage, ebs = given.network_info, given.instance_storage_info, given.ebs_info
    gigabits = sum(card.baseline_bandwidth_in_gbps for card in network.network_cards)
    facts: dict[str, object] = {
        "cpu": given.v_cpu_info.default_v_cpus,
        "memory": given.memory_info.size,
        "hypervisor": given.hypervisor,
        "cpu-manufacturer": given.processor_info.manufacturer,
        "cpu-sustained-clock-speed-mhz": round(
            given.processor_info.sustained_clock_speed_in_ghz * 1000
        ),
        "encryption-in-transit-supported": network.encryption_in_transit_supported,
        "nitro-enclaves-supported": given.nitro_enclaves_support == "supported",
    }
    optional = {
        "network-bandwidth": round(gigabits * 1000),
        "local-nvme": storage.nvme_support != "unsupported" and storage.gigabytes,
        "ebs-bandwidth": ebs.ebs_optimized_support == "default"
        and ebs.ebs_optimized_info.maximum_bandwidth_in_mbps,
    }
    facts |= {key: value for key, value in optional.items() if value}
    chips = given.neuron_info.neuron_devices or given.inference_accelerator_info.accelerators
    for kind, devices in (("gpu", given.gpu_info.gpus), ("accelerator", chips)):
        if len(devices) == 1:
            facts |= {
                f"{kind}-{k}": getattr(devices[0], k) for k in ("name", "manufacturer", "count")
            }
    if len(gpus := given.gpu_info.gpus) == 1:
        facts["gpu-memory"] = gpus[0].memory_info.size
    return facts
