"""For tests of plugins: terse objects, and a simulation that does not hide faults.

The builders return plain manifests, which `Simulation`, kubectl and an API server all take.
"""

import logging
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from bayplan._documents import Source
from bayplan._objects import HOSTNAME, POD, ZONE, Labels, Pod, Quantity
from bayplan._questions.explain import Explanation
from bayplan._questions.simulation import Plugins, Simulation, Sources
from bayplan._wording import did_you_mean

__all__ = ["GPU", "Sandbox", "node", "nodes", "pod", "pods", "profile"]

T = TypeVar("T")
Manifest = dict[str, Any]

GPU = "nvidia.com/gpu"

_NODE_SPEC = "configSource externalID podCIDR podCIDRs providerID unschedulable"
_POD_SPEC = """
    activeDeadlineSeconds affinity automountServiceAccountToken containers dnsConfig dnsPolicy
    enableServiceLinks ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers
    hostname hostnameOverride imagePullSecrets initContainers nodeName nodeSelector os overhead
    preemptionPolicy priority priorityClassName readinessGates resourceClaims restartPolicy
    runtimeClassName schedulerName schedulingGates schedulingGroup securityContext serviceAccount
    serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
    terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes workloadRef
"""


def node(
    name: str,
    *,
    cpu: Quantity = 4,
    memory: Quantity = "16Gi",
    gpu: int = 0,
    resources: Mapping[str, Quantity] | None = None,
    zone: str = "",
    labels: Labels | None = None,
    annotations: Labels | None = None,
    taints: Iterable[str] = (),
    **spec: Any,
) -> Manifest:
    """A Node with room for 110 pods. Taints are written as for kubectl: `key=value:NoSchedule`.

    Other keywords are fields of its spec, such as `unschedulable=True`.
    """
    room = _sizes({"cpu": cpu, "memory": memory, GPU: gpu, "pods": 110, **(resources or {})})
    labels = {HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": _given(name=name, labels=labels, annotations=dict(annotations or {})),
        "spec": _given(
            taints=[_taint(text) for text in ([taints] if isinstance(taints, str) else taints)]
        )
        | _spec_fields("node", spec, _NODE_SPEC),
        "status": {"capacity": room, "allocatable": dict(room)},
    }


def pod(
    name: str,
    *,
    cpu: Quantity = 0,
    memory: Quantity = 0,
    gpu: int = 0,
    resources: Mapping[str, Quantity] | None = None,
    namespace: str = "",
    labels: Labels | None = None,
    annotations: Labels | None = None,
    node: str = "",
    **spec: Any,
) -> Manifest:
    """A Pod of one container, pending unless it is given a `node`.

    Other keywords are fields of its spec, such as `priority=10` or `node_selector={...}`.
    """
    requests = _sizes({"cpu": cpu, "memory": memory, GPU: gpu, **(resources or {})})
    # The API server wants limits for whatever cannot be overcommitted.
    limits = {k: v for k, v in requests.items() if "/" in k or k.startswith("hugepages-")}
    sizes = _given(requests=requests, limits=limits)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": _given(
            name=name,
            namespace=namespace,
            labels=dict(labels or {}),
            annotations=dict(annotations or {}),
        ),
        "spec": {
            "containers": [{"name": "main", "image": "app", "resources": sizes}],
            **_given(nodeName=node),
            **_spec_fields("pod", spec, _POD_SPEC),
        },
    }


def nodes(count: int, prefix: str = "node", **fields: Any) -> list[Manifest]:
    """`node-0`, `node-1` and so on."""
    return [node(f"{prefix}-{index}", **fields) for index in range(count)]


def pods(count: int, prefix: str = "pod", **fields: Any) -> list[Manifest]:
    """`pod-0`, `pod-1` and so on."""
    return [pod(f"{prefix}-{index}", **fields) for index in range(count)]


def profile(args: Mapping[str, Any] | None = None, **fields: Any) -> Manifest:
    """A KubeSchedulerConfiguration of one profile that scores every node.

    `args` holds plugins' args by plugin name. Other keywords are fields of the profile.
    """
    configured = [{"name": name, "args": value} for name, value in (args or {}).items()]
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "percentageOfNodesToScore": 100,
        "profiles": [_given(pluginConfig=configured) | _camel(fields)],
    }


class Sandbox(Simulation):
    """A `Simulation`, virtual clock and all, in which a plugin's fault fails the test.

    The scheduler logs what a plugin raises and goes on. Here the call in progress raises it too.
    """

    def __init__(
        self,
        *objects: Sources,
        config: Source | None = None,
        plugins: Plugins = (),
        seed: int = 0,
        namespace: str = "default",
        admission_plugins: Iterable[str] = (),
        emulated_version: str | None = None,
        feature_gates: Mapping[str, bool] | None = None,
        timed: bool = False,
        gpu_shares: str | None = None,
    ) -> None:
        with _raising_faults():
            super().__init__(
                *objects,
                config=config,
                plugins=plugins,
                seed=seed,
                namespace=namespace,
                admission_plugins=admission_plugins,
                emulated_version=emulated_version,
                feature_gates=feature_gates,
                timed=timed,
                gpu_shares=gpu_shares,
            )

    def where(self) -> dict[str, str | None]:
        """Each pod's node, by the pod's name, with its namespace unless that is the default."""
        home = f"{self._world.namespace}/"
        every = self._world.api.objects[POD].values()
        return {each.key.removeprefix(home): each.node_name or None for each in every}

    def explain(self, pod: str | Pod) -> Explanation:
        with _raising_faults():
            return super().explain(pod)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        with _raising_faults():
            return super()._wait(work)


class _Faults(logging.Handler):
    first: BaseException | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self.first is None and record.exc_info and record.exc_info[1] is not None:
            self.first = record.exc_info[1]
            self.first.add_note(record.getMessage())


@contextmanager
def _raising_faults() -> Iterator[None]:
    log, faults = logging.getLogger("bayplan"), _Faults(logging.ERROR)
    log.addHandler(faults)
    try:
        yield
    finally:
        log.removeHandler(faults)
    if faults.first is not None:
        raise faults.first


def _given(**fields: Any) -> Manifest:
    return {name: value for name, value in fields.items() if value}


def _sizes(sizes: Mapping[str, Quantity]) -> dict[str, str]:
    """A float is rounded, or 0.1 + 0.2 cores would count as 301 millicores."""
    return {
        name: str(round(size, 9) if isinstance(size, float) else size)
        for name, size in sizes.items()
        if size
    }


def _spec_fields(builder: str, given: Mapping[str, Any], known: str) -> Manifest:
    """A misspelt keyword would otherwise become a field that nothing reads."""
    names, fields = _by_folded_name(known), {}
    for keyword, value in given.items():
        if (name := names.get(keyword.replace("_", "").lower())) is None:
            hint = did_you_mean(keyword, [*known.split(), "cpu", "memory", "gpu", "labels"])
            raise TypeError(
                f"{builder}() takes no {keyword!r}, and its spec has no such field{hint}"
            )
        fields[name] = value
    return fields


@cache
def _by_folded_name(names: str) -> dict[str, str]:
    return {name.lower(): name for name in names.split()}


def _camel(fields: Mapping[str, Any]) -> Manifest:
    def spelt(first: str, *rest: str) -> str:
        return first + "".join(map(str.capitalize, rest))

    return {spelt(*name.split("_")): value for name, value in fields.items()}


def _taint(text: str) -> Manifest:
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    return _given(key=key, value=value, effect=effect or "NoSchedule")
