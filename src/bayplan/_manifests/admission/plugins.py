"""What the API server adds to a new pod, in its order: defaults, admission plugins, label keys."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from bayplan._manifests.admission.limitrange import LimitRange, requests_above_limits
from bayplan._manifests.admission.resources import containers, default_requests
from bayplan._manifests.catalog import LIMIT_RANGE, PRIORITY_CLASS, RUNTIME_CLASS
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import error_context
from bayplan._objects import PREFERRED, REQUIRED, Doc, Fields, Toleration, as_struct, dig
from bayplan._objects.quantity import ResourceList, in_nanos

OUTAGE_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_OUTAGE_SECONDS = 300


class PriorityClass(Fields, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class _Overhead(Fields, frozen=True):
    pod_fixed: ResourceList = {}


class _Scheduling(Fields, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()


class RuntimeClass(Fields, frozen=True):
    overhead: _Overhead = _Overhead()
    scheduling: _Scheduling = _Scheduling()


class Admission:
    def __init__(self, inventory: Inventory) -> None:
        self._warn = inventory.warnings.add
        self._priorities = {
            "system-cluster-critical": PriorityClass(2_000_000_000),
            "system-node-critical": PriorityClass(2_000_001_000),
        }
        self._runtimes: dict[str, RuntimeClass] = {}
        self._limit_ranges: defaultdict[str, list[LimitRange]] = defaultdict(list)
        for manifest in inventory[PRIORITY_CLASS]:
            with error_context(manifest):
                self._priorities[manifest.name] = as_struct(manifest.document(), PriorityClass)
        for manifest in inventory[RUNTIME_CLASS]:
            with error_context(manifest):
                runtime = self._runtimes[manifest.name] = as_struct(
                    manifest.document(), RuntimeClass
                )
                in_nanos(runtime.overhead.pod_fixed, "overhead.podFixed")
            with error_context(manifest, "scheduling.tolerations"):
                as_struct(runtime.scheduling.tolerations, list[Toleration])
        for manifest in inventory[LIMIT_RANGE]:
            with error_context(manifest):
                self._limit_ranges[manifest.namespace].append(LimitRange.of(manifest.document()))
        defaults = [(c.value, name) for name, c in self._priorities.items() if c.global_default]
        self._default_priority = min(defaults, default=(0, ""))[1]

    def admit(self, spec: Doc, namespace: str, about: object) -> None:
        """Change a pod's spec, which has passed `check_pod`, in place."""
        default_requests(spec)
        if spec.get("hostNetwork"):
            for port in (p for container in containers(spec) for p in container.get("ports", ())):
                port["hostPort"] = port.get("hostPort") or port.get("containerPort", 0)
        if not spec.get("schedulerName"):
            spec["schedulerName"] = "default-scheduler"
        limit_ranges = self._limit_ranges.get(namespace, ())
        for limit_range in limit_ranges:
            limit_range.set_defaults(spec)
        self._set_priority(spec, about)
        _tolerate_outages(spec)
        if spec.get("runtimeClassName"):
            self._set_runtime(spec, about)
        for why in requests_above_limits(spec) if limit_ranges else ():
            self._warn(f"the API server would refuse the pod, as {why}", about)
        for limit_range in limit_ranges:
            for violation in limit_range.violations(spec):
                self._warn(f"the API server would refuse the pod, as {violation}", about)

    def _set_priority(self, spec: Doc, about: object) -> None:
        name = spec.get("priorityClassName")
        if "priority" in spec and name not in self._priorities:
            return  # A dump that was stripped of its uids, or a cluster written by hand.
        name = name or self._default_priority
        if name and name not in self._priorities:
            self._warn(
                f"PriorityClass {name!r} is not in the input, so priority 0 is assumed, which "
                "bears on queue order and preemption; a cluster without it refuses the pod",
                about,
            )
        found = self._priorities.get(name, PriorityClass())
        spec.update(priority=found.value)
        spec.setdefault("preemptionPolicy", found.preemption_policy)
        if name:
            spec["priorityClassName"] = name

    def _set_runtime(self, spec: Doc, about: object) -> None:
        name = spec["runtimeClassName"]
        if (runtime := self._runtimes.get(name)) is None:
            self._warn(
                f"RuntimeClass {name!r} is not in the input, so any overhead, node selector and "
                "tolerations that it adds are left out; a cluster without it refuses the pod",
                about,
            )
            return
        if runtime.overhead.pod_fixed:
            spec["overhead"] = dict(runtime.overhead.pod_fixed)
        for key, value in runtime.scheduling.node_selector.items():
            if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
                raise ValueError(
                    f"spec.nodeSelector.{key}: RuntimeClass {name!r} requires {value!r}"
                )
        for toleration in runtime.scheduling.tolerations:
            if toleration not in spec["tolerations"]:
                spec["tolerations"].append(toleration)


def _tolerate_outages(spec: Doc) -> None:
    given = spec.get("tolerations", [])
    tolerated = {t.get("key", "") for t in given if t.get("effect", "") in ("", "NoExecute")}
    spec["tolerations"] = given + [
        {
            "key": key,
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": _OUTAGE_SECONDS,
        }
        for key in OUTAGE_TAINTS
        if key not in tolerated and "" not in tolerated
    ]


def selecting_rules(spec: Doc) -> Iterator[Doc]:
    """The affinity terms and spread constraints: all that selects other pods."""
    for side in ("podAffinity", "podAntiAffinity"):
        yield from dig(spec, "affinity", side, REQUIRED) or ()
        for weighted in dig(spec, "affinity", side, PREFERRED) or ():
            yield weighted["podAffinityTerm"]
    yield from spec.get("topologySpreadConstraints", ())


def merge_label_keys(spec: Doc, labels: dict[str, str]) -> None:
    """Narrow selectors by the pod's own values for `matchLabelKeys` and `mismatchLabelKeys`."""
    for rule in selecting_rules(spec):
        if "labelSelector" not in rule:
            continue
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
            for key in rule.get(field, ()):
                if key in labels:
                    expression = {"key": key, "operator": operator, "values": [labels[key]]}
                    rule["labelSelector"].setdefault("matchExpressions", []).append(expression)
