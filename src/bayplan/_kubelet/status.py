"""The status that a kubelet reports for its node, and the events that go with changes in it."""

from collections.abc import Mapping

from bayplan._objects import Doc
from bayplan._objects.quantity import canonical
from bayplan._objects.times import stamp
from bayplan._release import DEFAULT_RELEASE, Release

from .kubelet import Kubelet
from .machine import Machine

REPORT_SECONDS = 300.0
"""A status that has not changed is sent again after this long."""

_DECLARED_FEATURES = ["RestartAllContainersOnContainerExits"]
# For each condition when false and when true: how its reason and event end, and its message.
_PRESSURES = {
    "MemoryPressure": (
        ("HasSufficientMemory", "has sufficient memory available"),
        ("HasInsufficientMemory", "has insufficient memory available"),
    ),
    "DiskPressure": (
        ("HasNoDiskPressure", "has no disk pressure"),
        ("HasDiskPressure", "has disk pressure"),
    ),
    "PIDPressure": (
        ("HasSufficientPID", "has sufficient PID available"),
        ("HasInsufficientPID", "has insufficient PID available"),
    ),
}


def machine_status(machine: Machine, on_disk: Mapping[str, int] | None = None) -> Doc:
    """The part of a node's status that the scheduler reads."""
    sizes = machine.images if on_disk is None else on_disk
    images = sorted(sizes.items(), key=lambda image: (-image[1], image[0]))
    if (most := machine.config.node_status_max_images) >= 0:
        del images[most:]
    return {
        "capacity": _quantities(machine.capacity),
        "allocatable": _quantities(machine.allocatable),
        "images": [{"names": [name], "sizeBytes": size} for name, size in images],
    }


class StatusReporter:
    def __init__(
        self, name: str, labels: Mapping[str, str], address: str, release: Release = DEFAULT_RELEASE
    ) -> None:
        self._version = f"v{release.version}.0+bayplan"
        self._declares = release.has("NodeDeclaredFeatures")
        self._name, self._labels, self._address = name, labels, address
        self._states: dict[str, tuple[bool, float]] = {}
        """Each condition as last reported, and since when."""
        self._unschedulable = False
        self.events: list[str] = []
        """The reasons of the events that are yet to be recorded."""

    def status(self, kubelet: Kubelet, now: float) -> Doc:
        machine, pressures = kubelet.machine, kubelet.conditions
        conditions = [
            self._condition(name, name in pressures, *texts[name in pressures], now)
            for name, texts in _PRESSURES.items()
        ]
        conditions.append(self._condition("Ready", True, "Ready", "is posting ready status", now))
        features = {"recursiveReadOnlyMounts": True, "userNamespaces": True}
        declared = {"declaredFeatures": _DECLARED_FEATURES} if self._declares else {}
        own = {
            "conditions": conditions,
            "addresses": [
                {"type": "InternalIP", "address": self._address},
                {"type": "Hostname", "address": self._name},
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": machine.config.port}},
            "nodeInfo": {
                "kubeletVersion": self._version,
                "containerRuntimeVersion": "simulated://1",
                "osImage": "simulated by bayplan",
                "operatingSystem": self._labels.get("kubernetes.io/os", ""),
                "architecture": self._labels.get("kubernetes.io/arch", ""),
            },
            # The handler without a name is the default one.
            "runtimeHandlers": [
                {"name": name, "features": features} for name in ("", *machine.runtime_handlers)
            ],
            "features": {"supplementalGroupsPolicy": True},
            "volumesInUse": volumes_in_use(kubelet),
        }
        return machine_status(machine, kubelet.images) | declared | own

    def cordoned(self, unschedulable: bool) -> None:
        if unschedulable != self._unschedulable:
            self._unschedulable = unschedulable
            self.events.append("NodeNotSchedulable" if unschedulable else "NodeSchedulable")

    def _condition(self, name: str, holds: bool, ending: str, message: str, now: float) -> Doc:
        if name not in self._states or self._states[name][0] != holds:
            self._states[name] = holds, now
            self.events.append(f"Node{ending}")
        return {
            "type": name,
            "status": str(holds),
            "reason": f"Kubelet{ending}",
            "message": f"kubelet {message}",
            "lastHeartbeatTime": stamp(now),
            "lastTransitionTime": stamp(self._states[name][1]),
        }


def volumes_in_use(kubelet: Kubelet) -> list[str]:
    return sorted({volume for run in kubelet.runs.values() for volume in run.volumes})


def _quantities(sizes: Mapping[str, int]) -> dict[str, str]:
    return {name: canonical(name, size) for name, size in sizes.items()}
