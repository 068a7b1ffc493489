"""Likely mistakes in a manifest: a misspelt or misplaced field or value, a size in a wrong unit.

`kubectl apply` refuses an unknown field. Here it is ignored, as under `--validate=false`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from bayplan._manifests.catalog import (
    AUTOSCALER,
    CLAIM_TEMPLATE,
    CRON_JOB,
    DAEMON_SET,
    EC2_NODE_CLASS,
    JOB,
    LIMIT_RANGE,
    NODE_POOL,
    PRIORITY_CLASS,
    RESOURCE_QUOTA,
    RUNTIME_CLASS,
    WORKLOADS,
)
from bayplan._manifests.inventory import Inventory
from bayplan._manifests.manifest import Manifest, Objects
from bayplan._manifests.pod_validation import DNS_LABEL_RULE, is_dns_label
from bayplan._manifests.validation import name_faults, validation_faults
from bayplan._objects import (
    DEVICE_TAINT_RULE,
    DISRUPTION_BUDGET,
    NAMESPACE,
    NODE,
    POD,
    PREFERRED,
    REQUIRED,
    RESOURCE_CLAIM,
    RESOURCE_SLICE,
    STATEFUL_SET,
    VOLUME,
    VOLUME_CLAIM,
    Doc,
    Kind,
    dig,
    nanos,
    null_labels,
)
from bayplan._objects.quantity import MAX_AMOUNT, NANO, spelt
from bayplan._wording import did_you_mean


@dataclass(frozen=True, eq=False)
class _Shape:
    """The fields of one mapping that bear on scheduling, and the shapes of those that have one."""

    fields: Mapping[str, _Shape | None] = field(default_factory=dict)
    complete: bool = False
    """Whether the API has no other fields, or values, here."""
    checks_names: bool = True
    """Whether a field that looks misspelt or out of place is remarked on."""
    values: tuple[str, ...] = ()
    """For an enumeration, in place of `fields`. Those that decoding checks are not repeated."""


def _partial(plain: str = "", /, **shaped: _Shape) -> _Shape:
    """A mapping that has other fields too, so that only near misses are remarked on."""
    return _Shape(dict.fromkeys(plain.split()) | shaped)


def _holding(**shaped: _Shape) -> _Shape:
    """A mapping that is looked into only for its enumerations."""
    return _Shape(shaped, checks_names=False)


def _complete(plain: str = "", /, **shaped: _Shape) -> _Shape:
    return _Shape(dict.fromkeys(plain.split()) | shaped, complete=True)


def _one_of(values: str, *, complete: bool = True) -> _Shape:
    return _Shape(values=tuple(values.split()), complete=complete)


_SIZES = _Shape()
_PREEMPTION_POLICY = _one_of("PreemptLowerPriority Never")
_PROFILE = _holding(type=_one_of("RuntimeDefault Localhost Unconfined"))
_PROFILES = {"seccompProfile": _PROFILE, "appArmorProfile": _PROFILE}
_CONDITIONS = _holding(
    type=_one_of("Ready Complete Failed", complete=False),
    status=_one_of("True False Unknown", complete=False),
)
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
    "image",
    # The API server of 1.34 drops any other value, which makes a sidecar a plain init container.
    restartPolicy=_one_of("Always OnFailure Never", complete=False),
    restartPolicyRules=_holding(action=_one_of("Restart RestartAllContainers")),
    securityContext=_holding(procMount=_one_of("Default Unmasked"), **_PROFILES),
    resources=_RESOURCES,
    ports=_complete("name containerPort hostPort hostIP protocol"),
)
_POD_SPEC = _partial(
    "nodeName nodeSelector hostNetwork overhead priority priorityClassName "
    "resourceClaims runtimeClassName schedulerName schedulingGates",
    preemptionPolicy=_PREEMPTION_POLICY,
    os=_holding(name=_one_of("linux windows")),
    securityContext=_holding(**_PROFILES),
    volumes=_holding(emptyDir=_holding(medium=_one_of("Memory HugePages", complete=False))),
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
_FAILURE_RULE = _holding(
    action=_one_of("FailJob FailIndex Ignore Count"),
    onExitCodes=_holding(operator=_one_of("In NotIn")),
    onPodConditions=_holding(type=_one_of("DisruptionTarget", complete=False)),
)
_JOB_SPEC = _partial(
    "parallelism completions completionMode suspend selector",
    template=_TEMPLATE,
    podFailurePolicy=_holding(rules=_FAILURE_RULE),
    podReplacementPolicy=_one_of("Failed TerminatingOrFailed"),
)
_SCOPE = _one_of(
    "Terminating NotTerminating BestEffort NotBestEffort PriorityClass CrossNamespacePodAffinity "
    "VolumeAttributesClass"
)
_SCOPE_RULE = _holding(scopeName=_SCOPE, operator=_one_of("In NotIn Exists DoesNotExist"))
_DEVICE_TAINT = _holding(effect=_one_of("NoSchedule NoExecute None"))
_ASK = _holding(allocationMode=_one_of("ExactCount All"), tolerations=_DEVICE_TAINT)
_DEVICE_CLAIM = _holding(devices=_holding(requests=_holding(exactly=_ASK, firstAvailable=_ASK)))
_SECURITY_LEVEL = {"pod-security.kubernetes.io/enforce": _one_of("privileged baseline restricted")}
_STORAGE = _complete(requests=_SIZES, limits=_SIZES)
_CLAIM = _partial(spec=_partial("accessModes storageClassName", resources=_STORAGE))


def _status(phases: str, **shaped: _Shape) -> _Shape:
    """The API server ignores the status of a manifest, and bayplan takes it for what runs."""
    return _holding(phase=_one_of(phases, complete=False), **shaped)


def _object(spec: _Shape, **shaped: _Shape) -> _Shape:
    return _complete("apiVersion kind status", metadata=_METADATA, spec=spec, **shaped)


SHAPES: dict[Kind[Any], _Shape] = dict.fromkeys(
    WORKLOADS, _object(_partial("replicas selector", template=_TEMPLATE))
) | {
    POD: _object(
        _POD_SPEC,
        status=_status("Pending Running Succeeded Failed Unknown", conditions=_CONDITIONS),
    ),
    STATEFUL_SET: _object(
        _partial("replicas selector ordinals", template=_TEMPLATE, volumeClaimTemplates=_CLAIM)
    ),
    DAEMON_SET: _object(_partial("selector", template=_TEMPLATE)),
    JOB: _object(_JOB_SPEC, status=_holding(conditions=_CONDITIONS)),
    CRON_JOB: _object(_partial("suspend", jobTemplate=_complete("metadata", spec=_JOB_SPEC))),
    NODE: _object(
        _partial("unschedulable", taints=_complete("key value effect timeAdded")),
        status=_partial("images", capacity=_SIZES, allocatable=_SIZES),
    ),
    NODE_POOL: _partial(spec=_partial("labels taints", capacity=_SIZES)),
    DISRUPTION_BUDGET: _object(
        _complete(
            "minAvailable maxUnavailable",
            selector=_SELECTOR,
            unhealthyPodEvictionPolicy=_one_of("IfHealthyBudget AlwaysAllow"),
        )
    ),
    NAMESPACE: _holding(metadata=_holding(labels=_holding(**_SECURITY_LEVEL))),
    LIMIT_RANGE: _holding(
        spec=_holding(limits=_holding(type=_one_of("Container Pod PersistentVolumeClaim")))
    ),
    RESOURCE_QUOTA: _holding(
        spec=_holding(scopes=_SCOPE, scopeSelector=_holding(matchExpressions=_SCOPE_RULE))
    ),
    PRIORITY_CLASS: _holding(preemptionPolicy=_PREEMPTION_POLICY),
    RUNTIME_CLASS: _holding(
        scheduling=_holding(tolerations=_holding(operator=_one_of("Equal Exists Gt Lt")))
    ),
    AUTOSCALER: _holding(
        spec=_holding(
            scaleTargetRef=_holding(kind=_one_of("Deployment StatefulSet", complete=False))
        )
    ),
    VOLUME: _holding(status=_status("Pending Available Bound Released Failed")),
    VOLUME_CLAIM: _holding(status=_status("Pending Bound Lost")),
    RESOURCE_CLAIM: _holding(spec=_DEVICE_CLAIM),
    CLAIM_TEMPLATE: _holding(spec=_holding(spec=_DEVICE_CLAIM)),
    RESOURCE_SLICE: _holding(spec=_holding(devices=_holding(taints=_DEVICE_TAINT))),
    DEVICE_TAINT_RULE: _holding(spec=_holding(taint=_DEVICE_TAINT)),
    EC2_NODE_CLASS: _holding(
        spec=_holding(
            instanceStorePolicy=_one_of("RAID0"),
            amiFamily=_one_of("AL2 AL2023 Bottlerocket Custom", complete=False),
        )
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
    elif shape.values and value and isinstance(value, str) and value not in shape.values:
        hint = did_you_mean(value[:100], shape.values, 0.8)
        if shape.complete and "/" not in value:  # A name with a domain is an extension's.
            yield _refusal(f"{path[:-1]}: must be {' or '.join(shape.values)}, not {value[:60]!r}")
        elif hint:
            yield _Remark(f"{path[:-1]} is {value!r}, which has no effect{hint}", is_invalid=False)


@lru_cache(maxsize=1024)
def unknown_field_advice(shape: _Shape, name: str) -> str:
    if not shape.checks_names:
        return ""
    if name in _RIGHT_PLACES:
        return f"it belongs {_RIGHT_PLACES[name]}"
    if hint := did_you_mean(name[:100], shape.fields, 0.6 if shape.complete else 0.8):
        return hint.removeprefix("; ")
    return f"the fields here are {', '.join(sorted(shape.fields))}" if shape.complete else ""


def _unit_advice(resource: str, quantity: Any) -> str:
    try:
        size, text = nanos(quantity), str(quantity)
    except (ValueError, TypeError):
        return ""  # That is an error, and is reported as one.
    if resource == "cpu":
        if size > MAX_AMOUNT * NANO:
            return ""  # `amount_warnings` tells of it.
        if size >= 1000 * NANO or (size >= 100 * NANO and size % (50 * NANO) == 0):
            return f"which is {size // NANO:,} whole cores: thousandths are written with m"
    elif resource.endswith(("memory", "storage")) and 0 < size < 2**20 * NANO:
        if text.endswith("m"):
            return f"which is in thousandths of a byte: did you mean {text[:-1]}Mi?"
        if text[-1].isdigit():
            return "which is in bytes: did you mean Mi or Gi?"
    return ""


def amount_warnings(objects: Objects) -> Iterator[tuple[str, str]]:
    """Each with its object, which may be from a dump: the API server takes any amount."""
    text = "{} is beyond the limit of {}, so {}"
    for node in objects[NODE].values():
        for name, size in node.allocatable.items():
            if size >= MAX_AMOUNT:
                effect = "no more than that is counted"
                yield text.format(name, spelt(name, MAX_AMOUNT), effect), f"Node {node.name}"
    pods = {id(pod.demand): pod for pod in objects[POD].values()}.values()
    asked = [(pod.requests, "Pod", pod.metadata) for pod in pods]
    asked += (
        ({"storage": c.size}, VOLUME_CLAIM.kind, c.metadata) for c in objects[VOLUME_CLAIM].values()
    )
    for requests, kind, meta in asked:
        for name, size in requests.items():
            if size > MAX_AMOUNT:
                effect = "it is shown as that, and fits nowhere"
                about = f"{kind} {meta.namespace}/{meta.name}"
                yield text.format(f"the request of {name}", spelt(name, MAX_AMOUNT), effect), about


def check_manifests(inventory: Inventory) -> None:
    """Note what can be told from each manifest alone."""
    _check_dumped_namespaces(inventory)
    # Generated files repeat one pod under many names and nodes, so it is checked once.
    of_pods: dict[bytes, list[_Remark]] = {}
    for manifest in (each for found in inventory.manifests.values() for each in found.values()):
        if manifest.is_trimmed or not manifest.is_applied:
            continue
        if manifest.dumped and manifest.running and manifest.running.is_trimmed:
            continue  # Whatever a snapshot has left out would look like an edit.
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


def _check_dumped_namespaces(inventory: Inventory) -> None:
    """Dumps are taken as they are, but a slip in editing one parts an object from its peers."""
    others = (m for found in inventory.manifests.values() for m in found.values() if m.dumped)
    used = {namespace for namespace, _ in inventory.pods} | {m.namespace for m in others}
    for namespace in sorted(name for name in used if name and not is_dns_label(name)):
        inventory.warnings.add(
            f"dumped objects are taken to be in a namespace {namespace[:70]!a} of their own, "
            f"which no cluster has: its name {DNS_LABEL_RULE}"
        )


def _remarks(manifest: Manifest, document: Doc) -> Iterator[_Remark]:
    if manifest.kind in SHAPES and not manifest.dumped:
        yield from _walk(document, SHAPES[manifest.kind], "")
    yield from map(_refusal, validation_faults(manifest, document))


def _refusal(fault: str) -> _Remark:
    return _Remark(f"the API server would refuse this: {fault}")
