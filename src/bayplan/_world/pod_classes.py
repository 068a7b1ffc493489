"""The admission plugins that give a pod what its PriorityClass and its RuntimeClass say.

A pod may state those fields itself, but only as its class has them. Without the cluster's classes
they are a short way to describe a pod by hand, and in a copy of an earlier pod they are left over.
"""

from collections.abc import Iterator
from typing import Any

from bayplan._manifests.catalog import PRIORITY_CLASS, RUNTIME_CLASS
from bayplan._manifests.inventory import Inventory
from bayplan._objects import Doc, Fields, Toleration, as_struct
from bayplan._objects.meta import Int32
from bayplan._objects.quantity import ResourceList, in_nanos

from .journal import Objection


class PriorityClass(Fields, frozen=True):
    value: Int32 = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class PriorityClasses:
    def __init__(self, inventory: Inventory) -> None:
        self._are_all_known = inventory.knows_all(PRIORITY_CLASS)
        self.by_name = {
            "system-cluster-critical": PriorityClass(2_000_000_000),
            "system-node-critical": PriorityClass(2_000_001_000),
        }

    def may_have_been_default(self, name: str) -> bool:
        """Whether a pod whose template names no class can have got this one as the default."""
        return found.global_default if (found := self.by_name.get(name)) else self._are_all_known

    def admit(self, spec: Doc, is_copy: bool) -> Iterator[Objection]:
        """Changes `spec` in place."""
        classes, name = self.by_name, spec.get("priorityClassName")
        is_known = name in classes if name else self._are_all_known
        defaults = [(each.value, key) for key, each in classes.items() if each.global_default]
        chosen = name or min(defaults, default=(0, ""))[1]
        found = classes.get(chosen, PriorityClass())
        given = {"priority": found.value, "preemptionPolicy": found.preemption_policy}
        if name and not is_known:
            if self._are_all_known:
                yield Objection("PriorityClass", f"there is no PriorityClass {name!r}")
            elif "priority" not in spec:
                message = (
                    f"PriorityClass {name!r} is not in the input, so priority 0 is assumed, which "
                    "bears on queue order and preemption; a cluster without it refuses the pod"
                )
                yield Objection("PriorityClass", message, refuses=False)
        for field, value in given.items() if is_known and not is_copy else ():
            if spec.get(field, value) != value:
                why = f"spec.{field} must be left to the PriorityClass, which gives {value}"
                yield Objection("PriorityClass", why)
        if "priority" in spec and name not in classes:
            return  # A dump that was stripped of its uids, or a cluster written by hand.
        spec.update(priority=found.value)
        spec.setdefault("preemptionPolicy", found.preemption_policy)
        if chosen:
            spec["priorityClassName"] = chosen


class _Overhead(Fields, frozen=True):
    pod_fixed: ResourceList = {}


class _Scheduling(Fields, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[dict[str, Any], ...] = ()


class RuntimeClass(Fields, frozen=True):
    overhead: _Overhead = _Overhead()
    scheduling: _Scheduling = _Scheduling()

    @staticmethod
    def of(document: Doc) -> "RuntimeClass":
        runtime = as_struct(document, RuntimeClass)
        in_nanos(runtime.overhead.pod_fixed, "overhead.podFixed")
        try:
            as_struct(runtime.scheduling.tolerations, list[Toleration])
        except ValueError as error:
            raise ValueError(f"scheduling.tolerations{error}") from None
        return runtime


class RuntimeClasses:
    def __init__(self, inventory: Inventory) -> None:
        self._are_all_known = inventory.knows_all(RUNTIME_CLASS)
        self.by_name: dict[str, RuntimeClass] = {}

    def admit(self, spec: Doc, is_copy: bool) -> Iterator[Objection]:
        """Changes `spec` in place. It has its default tolerations already."""
        name = spec.get("runtimeClassName")
        if name and name not in self.by_name:
            if self._are_all_known:
                yield Objection("RuntimeClass", f"there is no RuntimeClass {name!r}")
            else:
                message = (
                    f"RuntimeClass {name!r} is not in the input, so any overhead, node selector "
                    "and tolerations that it adds are left out; a cluster without it refuses "
                    "the pod"
                )
                yield Objection("RuntimeClass", message, refuses=False)
            return
        runtime = self.by_name[name] if name else RuntimeClass()
        fixed, own = runtime.overhead.pod_fixed, spec.get("overhead")
        is_checked = (name or self._are_all_known) and not is_copy
        if own and is_checked and in_nanos(own, "overhead") != in_nanos(fixed, "overhead"):
            yield Objection("RuntimeClass", "spec.overhead must be left to a RuntimeClass")
        if fixed:
            spec["overhead"] = dict(fixed)
        for key, value in runtime.scheduling.node_selector.items():
            if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
                message = f"RuntimeClass {name!r} requires the node selector {key}={value}"
                yield Objection("RuntimeClass", message)
        for toleration in runtime.scheduling.tolerations:
            if toleration not in spec["tolerations"]:
                spec["tolerations"].append(toleration)
