"""Admission plugins that are off by default and bear on where a pod goes.

No object says which plugins an API server runs, but the pods that it has admitted give them away.
"""

from collections.abc import Collection, Iterator
from math import inf

import msgspec

from bayplan._errors import InputError
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.pod_spec import containers, sizes
from bayplan._manifests.template_hash import template_of
from bayplan._manifests.workload_index import Workloads
from bayplan._objects import NAMESPACE, Doc, Labels, Pod, Toleration, as_struct, copied, dig
from bayplan._objects.pod_facts import stays_with_node
from bayplan._objects.quantity import is_extended

from .api import InMemoryApi, created_at
from .journal import Objection

EXTENDED_RESOURCES = "ExtendedResourceToleration"
NODE_SELECTOR = "PodNodeSelector"
TOLERATIONS = "PodTolerationRestriction"
_PLUGINS = (EXTENDED_RESOURCES, NODE_SELECTOR, TOLERATIONS)
_SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"
_DEFAULTS = "scheduler.alpha.kubernetes.io/defaultTolerations"
_ALLOWED = "scheduler.alpha.kubernetes.io/tolerationsWhitelist"
_ANNOTATIONS = {_SELECTOR: NODE_SELECTOR, _DEFAULTS: TOLERATIONS, _ALLOWED: TOLERATIONS}
_MEMORY_PRESSURE = Toleration("node.kubernetes.io/memory-pressure", "Exists", "", "NoSchedule")
_LAST_DEFAULT = "node.kubernetes.io/unreachable"


def check_plugin_names(names: Collection[str]) -> None:
    if unknown := [name for name in names if name not in _PLUGINS]:
        raise InputError(
            f"the admission plugin {unknown[0]!r} cannot be enabled: of those that are off by "
            f"default, bayplan has {', '.join(_PLUGINS)}"
        )


class OptionalPlugins:
    def __init__(
        self, api: InMemoryApi, inventory: Inventory, workloads: Workloads, enabled: Collection[str]
    ) -> None:
        self._api, self._inventory, self._workloads = api, inventory, workloads
        self._enabled: dict[str, bool | None] = dict.fromkeys(enabled, True)

    def mutate(self, namespace: str, spec: Doc) -> Iterator[Objection]:
        """Changes `spec` in place. It has its default tolerations already."""
        annotations = self._annotations(namespace)
        for key, plugin in _ANNOTATIONS.items():
            if annotations.get(key) and self._is_enabled(plugin) is None:
                doubt = (
                    f"its namespace has the annotation {key}, which is left out as no pod shows "
                    f"that the cluster acts on it: if so, give --enable-admission-plugins {plugin}"
                )
                yield Objection("PartialInput", doubt, refuses=False)
        added = []
        if self._is_enabled(TOLERATIONS):
            added += _tolerations_in(annotations, _DEFAULTS) + _for_quality_of_service(spec)
        if (for_devices := _for_extended_resources(spec)) and self._is_enabled(EXTENDED_RESOURCES):
            added += for_devices
        if annotations.get(_SELECTOR) and self._is_enabled(NODE_SELECTOR):
            spec["nodeSelector"] = _node_selector(annotations) | spec.get("nodeSelector", {})
        for toleration in added:
            present = as_struct(spec["tolerations"], list[Toleration])
            if not any(_covers(each, toleration) for each in present):
                kept = (each for each in present if not _covers(toleration, each))
                spec["tolerations"] = [*map(copied, kept), copied(toleration)]

    def validate(self, namespace: str, spec: Doc) -> Iterator[Objection]:
        """For the pod as every plugin has left it."""
        annotations = self._annotations(namespace)
        if annotations.get(_SELECTOR) and self._is_enabled(NODE_SELECTOR):
            for key, value in _node_selector(annotations).items():
                if spec["nodeSelector"][key] != value:
                    why = f"{NODE_SELECTOR} requires the node selector {key}={value} here"
                    yield Objection("Admission", why)
        if annotations.get(_ALLOWED) and self._is_enabled(TOLERATIONS):
            allowed = _tolerations_in(annotations, _ALLOWED)
            for own in as_struct(spec["tolerations"], list[Toleration]) if allowed else ():
                if not any(_covers(each, own) for each in allowed):
                    why = f"{TOLERATIONS} does not allow a toleration of {own.key or 'all'} here"
                    yield Objection("Admission", why)

    def _annotations(self, namespace: str) -> Labels:
        found = self._api.find(NAMESPACE, namespace)
        return found.metadata.annotations if found else {}

    def _is_enabled(self, plugin: str) -> bool | None:
        """The newest pod that tells decides, as older ones may predate a change. None if none."""
        if plugin not in self._enabled:
            pods = sorted(self._inventory.pods.values(), key=lambda pod: -created_at(pod, -inf))
            signs = (self._sign_in(pod, plugin) for pod in pods if not stays_with_node(pod))
            self._enabled[plugin] = next((sign for sign in signs if sign is not None), None)
        return self._enabled[plugin]

    def _sign_in(self, pod: Pod, plugin: str) -> bool | None:
        """False if the pod lacks what the plugin adds, and True if only the plugin explains it."""
        if plugin == NODE_SELECTOR:
            wanted = _node_selector(self._annotations(pod.namespace)).items()
            if not wanted <= pod.spec.node_selector.items():
                return False
            if not wanted or wanted <= (self._written(pod).get("nodeSelector") or {}).items():
                return None
            return True
        asked, own = pod.demand.asked, pod.spec.tolerations
        if plugin == EXTENDED_RESOURCES:
            added = [_toleration_of(name) for name in asked if is_extended(name)]
        else:
            added = _tolerations_in(self._annotations(pod.namespace), _DEFAULTS)
            added += [_MEMORY_PRESSURE] * ("cpu" in asked or "memory" in asked)
        if not all(any(_covers(each, toleration) for each in own) for toleration in added):
            return False
        # A pod's own tolerations come before the default ones, and these plugins' after them.
        keys = [each.key for each in own]
        late = own[keys.index(_LAST_DEFAULT) + 1 :] if _LAST_DEFAULT in keys else ()
        if not (signs := {each.key for each in added if each in late}):
            return None
        written = self._written(pod).get("tolerations") or ()
        return bool(signs - {dig(each, "key") for each in written}) or None

    def _written(self, pod: Pod) -> Doc:
        """The spec in the template of a pod's owner, if the input has that."""
        if owner := self._workloads.direct_owner(pod.namespace, pod.metadata.controller):
            stored = owner.running or owner
            return template_of(stored.kind, stored.document).get("spec") or {}
        return {}


def _node_selector(annotations: Labels) -> Labels:
    pairs = [each.split("=") for each in annotations.get(_SELECTOR, "").split(",") if each]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError(f"a Namespace's {_SELECTOR} must be KEY=VALUE pairs with commas between")
    return {key.strip(): value.strip() for key, value in pairs}


def _tolerations_in(annotations: Labels, key: str) -> list[Toleration]:
    try:
        return msgspec.json.decode(annotations.get(key) or "[]", type=list[Toleration])
    except ValueError as error:
        raise InputError(f"a Namespace's {key} must be a list of tolerations: {error}") from None


def _toleration_of(resource: str) -> Toleration:
    return Toleration(resource, "Exists", "", "NoSchedule")


def _for_extended_resources(spec: Doc) -> list[Toleration]:
    asked = {name for each in containers(spec) for name in sizes(each, "requests")}
    return [_toleration_of(name) for name in sorted(asked) if is_extended(name)]


def _for_quality_of_service(spec: Doc) -> list[Toleration]:
    """Only BestEffort pods are kept off a node that is short of memory."""
    amounts = (sizes(each, f) for each in (spec, *containers(spec)) for f in ("requests", "limits"))
    return [_MEMORY_PRESSURE] * any(each["cpu"] or each["memory"] for each in amounts)


def _covers(wide: Toleration, narrow: Toleration) -> bool:
    """Whether the first tolerates all that the second does, for at least as long."""
    is_any_value = wide.operator == "Exists"
    limit, asked = (inf if (s := t.toleration_seconds) is None else s for t in (wide, narrow))
    return wide == narrow or (
        (wide.key == narrow.key or (is_any_value and not wide.key))
        and wide.effect in ("", narrow.effect)
        and asked <= limit
        and (is_any_value or (narrow.operator == "Equal" and narrow.value == wide.value))
    )
