"""Likely mistakes in a manifest: a field that is misspelt or out of place, a size in a wrong unit.

`kubectl apply` refuses an unknown field. Here it is ignored, as under `--validate=false`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from bayplan._manifests.catalog import (
    CRON_JOB,
    DAEMON_SET,
    JOB,
    NODE_POOL,
    WORKLOADS,
)
from bayplan._manifests.invalid_manifests import name_faults, validation_faults
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Manifest
from bayplan._objects import (
    DISRUPTION_BUDGET,
    NODE,
    POD,
    PREFERRED,
    REQUIRED,
    STATEFUL_SET,
    Doc,
    Kind,
    dig,
    nanos,
    null_labels,
)
from bayplan._objects.quantity import NANO


@dataclass(frozen=True, eq=False)
class _Shape:
    """The fields of one mapping that bear on scheduling, and the shapes of those that have one."""

    fields: Mapping[str, _Shape | None] = field(default_factory=dict)
    complete: bool = False
    """Whether the API has no other fields here."""
    lookalikes: frozenset[str] = frozenset()
    """Real fields that look like a misspelling of one of `fields`."""


def _partial(plain: str = "", lookalikes: str = "", /, **shaped: _Shape) -> _Shape:
    return _Shape(dict.fromkeys(plain.split()) | shaped, lookalikes=frozenset(lookalikes.split()))


def _complete(plain: str = "", /, **shaped: _Shape) -> _Shape:
    return _Shape(dict.fromkeys(plain.split()) | shaped, complete=True)


_SIZES = _Shape()
_EXPRESSION = _complete("key operator values")
_SELECTOR = _complete("matchLabels", matchExpressions=_EXPRESSION)
_NODE_TERM = _complete(matchExpressions=_EXPRESSION, matchFields=_EXPRESSION)
_POD_TERM = _complete(
    "topologyKey namespaces matchLabelKeys mismatchLabelKeys",
    labelSelector=_SELECTOR,
    namespaceSelector=_SELECTOR,
)
_POD_AFFINITY = _complete(
    **{REQUIRED: _POD_TERM, PREFERRED: _complete("weight", podAffinityTerm=_POD_TERM)}
)
_NODE_AFFINITY = _complete(
    **{
        REQUIRED: _complete(nodeSelectorTerms=_NODE_TERM),
        PREFERRED: _complete("weight", preference=_NODE_TERM),
    }
)
_RESOURCES = _complete("claims", requests=_SIZES, limits=_SIZES)
_CONTAINER = _partial(
    "image restartPolicy",
    "restartPolicyRules",
    resources=_RESOURCES,
    ports=_complete("name containerPort hostPort hostIP protocol"),
)
_POD_SPEC = _partial(
    "nodeName nodeSelector hostNetwork overhead preemptionPolicy priority priorityClassName "
    "resourceClaims runtimeClassName schedulerName schedulingGates volumes",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    affinity=_complete(
        nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY
    ),
    tolerations=_complete("key operator value effect tolerationSeconds"),
    topologySpreadConstraints=_complete(
        "maxSkew topologyKey whenUnsatisfiable matchLabelKeys minDomains nodeAffinityPolicy "
        "nodeTaintsPolicy",
        labelSelector=_SELECTOR,
    ),
)
_METADATA = _partial("name namespace labels annotations")
_TEMPLATE = _complete(metadata=_METADATA, spec=_POD_SPEC)
_JOB_SPEC = _partial("parallelism completions completionMode suspend selector", template=_TEMPLATE)
_STORAGE = _complete(requests=_SIZES, limits=_SIZES)
_CLAIM = _partial(spec=_partial("accessModes storageClassName", resources=_STORAGE))


def _object(spec: _Shape, **shaped: _Shape) -> _Shape:
    return _complete("apiVersion kind status", metadata=_METADATA, spec=spec, **shaped)


SHAPES: dict[Kind[Any], _Shape] = dict.fromkeys(
    WORKLOADS, _object(_partial("replicas selector", template=_TEMPLATE))
) | {
    POD: _object(_POD_SPEC),
    STATEFUL_SET: _object(
        _partial("replicas selector ordinals", template=_TEMPLATE, volumeClaimTemplates=_CLAIM)
    ),
    DAEMON_SET: _object(_partial("selector", template=_TEMPLATE)),
    JOB: _object(_JOB_SPEC),
    CRON_JOB: _object(_partial("suspend", jobTemplate=_complete("metadata", spec=_JOB_SPEC))),
    NODE: _object(
        _partial("unschedulable", taints=_complete("key value effect timeAdded")),
        status=_partial("images", capacity=_SIZES, allocatable=_SIZES),
    ),
    NODE_POOL: _partial(spec=_partial("labels taints", capacity=_SIZES)),
    DISRUPTION_BUDGET: _object(
        _complete("minAvailable maxUnavailable unhealthyPodEvictionPolicy", selector=_SELECTOR)
    ),
}

_RIGHT_PLACES = {
    name: home
    for home, names in {
        "in the pod's spec": _POD_SPEC.fields,
        "in a container, or in the pod's spec": ["resources"],
        "under resources": ["requests", "limits"],
        "under resources.requests": ["cpu", "memory"],
        "under affinity": ["nodeAffinity", "podAffinity", "podAntiAffinity"],
        "in a container's ports": ["hostPort"],
        "under metadata": ["labels", "namespace"],
        "in the spec of a Deployment, ReplicaSet or StatefulSet": ["replicas"],
        "in a Job's spec": ["parallelism", "completions"],
        "in a StatefulSet's spec": ["volumeClaimTemplates"],
        "in a Node's spec": ["taints", "unschedulable"],
        "in a Node's status": ["capacity", "allocatable"],
    }.items()
    for name in names
}


class _Remark(NamedTuple):
    text: str
    is_invalid: bool = True
    """Whether the API server would refuse the manifest for it."""


def field_warnings(kind: Kind[Any], document: Doc) -> Iterator[str]:
    return (remark.text for remark in _walk(document, SHAPES[kind], ""))


def _walk(value: object, shape: _Shape, path: str) -> Iterator[_Remark]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _walk(item, shape, f"{path[:-1]}[{index}].")
    elif isinstance(value, dict):
        for name, item in value.items():
            if shape is _SIZES:
                if advice := _unit_advice(name, item):
                    yield _Remark(f"{path}{name} is {item}, {advice}", is_invalid=False)
            elif name not in shape.fields:
                if advice := unknown_field_advice(shape, name):
                    yield _Remark(f"{path}{name} is ignored: {advice}")
            elif inner := shape.fields[name]:
                yield from _walk(item, inner, f"{path}{name}.")


@lru_cache(maxsize=1024)
def unknown_field_advice(shape: _Shape, name: str) -> str:
    from difflib import get_close_matches

    if name in shape.lookalikes:
        return ""
    if name in _RIGHT_PLACES:
        return f"it belongs {_RIGHT_PLACES[name]}"
    known = {each.lower(): each for each in shape.fields}
    if close := get_close_matches(name.lower()[:100], known, 1, 0.6 if shape.complete else 0.8):
        return f"did you mean {known[close[0]]}?"
    return f"the fields here are {', '.join(sorted(shape.fields))}" if shape.complete else ""


def _unit_advice(resource: str, quantity: Any) -> str:
    try:
        size, text = nanos(quantity), str(quantity)
    except (ValueError, TypeError):
        return ""  # That is an error, and is reported as one.
    if resource == "cpu":
        if size >= 1000 * NANO or (size >= 100 * NANO and size % (50 * NANO) == 0):
            return f"which is {size // NANO:,} whole cores: thousandths are written with m"
    elif resource.endswith(("memory", "storage")) and 0 < size < 2**20 * NANO:
        if text.endswith("m"):
            return f"which is in thousandths of a byte: did you mean {text[:-1]}Mi?"
        if text[-1].isdigit():
            return "which is in bytes: did you mean Mi or Gi?"
    return ""


def check_manifests(inventory: Inventory) -> None:
    """Note what can be told from each manifest alone."""
    # Generated files repeat one pod under many names and nodes, so it is checked once.
    of_pods: dict[bytes, list[_Remark]] = {}
    for manifest in (each for found in inventory.manifests.values() for each in found.values()):
        if manifest.is_trimmed or not _is_written(manifest):
            continue
        document = manifest.document()
        if manifest.kind is POD:
            del document["metadata"]["name"]
            if dig(document, "spec", "nodeName"):
                document["spec"]["nodeName"] = "any"
            if (remarks := of_pods.get(written := msgspec.json.encode(document))) is None:
                remarks = of_pods[written] = list(_remarks(manifest, document))
        else:
            remarks = list(_remarks(manifest, document))
        for text, is_invalid in (*map(_refusal, name_faults(manifest)), *remarks):
            if not is_invalid:
                inventory.warnings.add(text, manifest)
            elif manifest.kind is not NODE_POOL:  # It has stricter checks of its own.
                inventory.invalid.append((manifest, text))
        if manifest.kind in SHAPES and not manifest.dumped and b"null" in bytes(manifest.json):
            for path in null_labels(manifest.as_written()):
                warning = f'{path} has no value, and is ignored: write "" for an empty one'
                inventory.warnings.add(warning, manifest)


def _remarks(manifest: Manifest, document: Doc) -> Iterator[_Remark]:
    if manifest.kind in SHAPES and not manifest.dumped:
        yield from _walk(document, SHAPES[manifest.kind], "")
    yield from map(_refusal, validation_faults(manifest, document))


def _refusal(fault: str) -> _Remark:
    return _Remark(f"the API server would refuse this: {fault}")


def _is_written(manifest: Manifest) -> bool:
    """An edited copy of a dump is applied, like a manifest."""
    if not (manifest.dumped and (running := manifest.running)):
        return not manifest.dumped
    spec, stored = (each.document().get("spec") for each in (manifest, running))
    return spec != stored and not running.is_trimmed
