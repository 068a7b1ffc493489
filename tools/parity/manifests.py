"""Turns objects read from some API server back into what a new one accepts."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from tools.parity.casefile import Json

WRITABLE_METADATA = ("name", "namespace", "labels", "annotations", "ownerReferences", "finalizers")


def is_built_in(obj: Json) -> bool:
    """Whether every API server makes this object for itself."""
    meta = obj["metadata"]
    if obj["kind"] == "Service":
        return (meta["namespace"], meta["name"]) == ("default", "kubernetes")
    return obj["kind"] == "PriorityClass" and meta["name"].startswith("system-")


def implied(objects: list[Json]) -> list[Json]:
    """The namespaces and priority classes that the objects name but do not include."""
    needed: dict[tuple[str, str], Json] = {}
    for obj in objects:
        if namespace := obj["metadata"].get("namespace"):
            needed["Namespace", namespace] = {"apiVersion": "v1"}
        spec = obj["spec"] if obj["kind"] == "Pod" else {}
        if spec.get("priorityClassName") and "priority" in spec:
            needed["PriorityClass", spec["priorityClassName"]] = {
                "apiVersion": "scheduling.k8s.io/v1",
                "value": spec["priority"],
                "preemptionPolicy": spec.get("preemptionPolicy"),
            }
    present = {(obj["kind"], obj["metadata"]["name"]) for obj in objects}
    return [
        {"kind": kind, "metadata": {"name": name}, **fields}
        for (kind, name), fields in needed.items()
        if (kind, name) not in present
    ]


def as_manifest(obj: Json) -> Json:
    obj = copy.deepcopy(obj)
    obj["metadata"] = {k: v for k, v in obj["metadata"].items() if k in WRITABLE_METADATA}
    if obj["kind"] == "Namespace":
        obj.pop("status", None)  # only a deletion can make it Terminating
    if obj["kind"] == "Service" and obj["spec"].get("clusterIP") != "None":
        obj["spec"].pop("clusterIP", None)
        obj["spec"].pop("clusterIPs", None)
    if obj["kind"] == "Pod":
        obj["spec"].pop("ephemeralContainers", None)
        for term in _selecting_terms(obj["spec"]):
            _unmerge_label_keys(term, obj["metadata"].get("labels", {}))
    return obj


def _selecting_terms(spec: Json) -> Iterator[Json]:
    yield from spec.get("topologySpreadConstraints", [])
    for kind in ("podAffinity", "podAntiAffinity"):
        rules = spec.get("affinity", {}).get(kind, {})
        yield from rules.get("requiredDuringSchedulingIgnoredDuringExecution", [])
        for weighted in rules.get("preferredDuringSchedulingIgnoredDuringExecution", []):
            yield weighted["podAffinityTerm"]


def _unmerge_label_keys(term: Json, labels: dict[str, str]) -> None:
    """The server merges (mis)matchLabelKeys into the selector, and refuses to do it twice."""
    expressions = (term.get("labelSelector") or {}).get("matchExpressions", [])
    for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        for key in term.get(field, []):
            merged = {"key": key, "operator": operator, "values": [labels.get(key)]}
            if merged in expressions:
                expressions.remove(merged)
