"""The record that says "this is a whole cluster", and which resources of it could not be read.

It is the last item of a snapshot. Files that load today must load for ever: add fields only.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bayplan._objects import Fields, Kind, Pod

NOT_SERVED = "not served"

_DEVICES = "pods with device claims may be called unschedulable"
_EFFECT_IF_MISSING = {
    "namespaces": "pod affinity with a namespaceSelector sees only the namespaces' names",
    "services": "default spreading, and so the choice among nodes that fit, may differ",
    "replicationcontrollers replicasets statefulsets": (
        "default spreading may differ, and a workload given with -f may be counted twice"
    ),
    "deployments jobs cronjobs": "they cannot be scaled, and an update to one is only guessed at",
    "daemonsets": "new nodes get no daemons, so they have more room than they would",
    "poddisruptionbudgets": "a drain that a budget blocks is called safe, and victims may differ",
    "persistentvolumes persistentvolumeclaims storageclasses": (
        "pods with volume claims may be called unschedulable"
    ),
    "csinodes volumeattachments": "limits on attached volumes are not checked in full",
    "csidrivers csistoragecapacities": "room for new volumes may be misjudged",
    "deviceclasses resourceslices resourceclaims resourceclaimtemplates": _DEVICES,
    "limitranges": "new pods lack default requests, so more seem to fit",
    "resourcequotas": "pods that a quota would refuse are counted as fitting",
    "priorityclasses": "new pods may get the wrong priority, which bears on preemption",
    "runtimeclasses": "new pods may lack overhead, a node selector and tolerations",
}
_EFFECTS = {
    plural: effect for plurals, effect in _EFFECT_IF_MISSING.items() for plural in plurals.split()
}


class Coverage(Fields, frozen=True):
    """Resources are named as kubectl names them: `pods`, `jobs.batch`."""

    listed: tuple[str, ...]
    unread: Mapping[str, str] = {}
    """With the reason: `forbidden` or `not served`."""


class Snapshot(Fields, frozen=True):
    status: Coverage


def resource_of(kind: Kind[Any]) -> str:
    return f"{kind.plural}.{kind.group}" if kind.group else kind.plural


def coverage_warnings(
    coverage: Coverage, wanted: Iterable[Kind[Any]], pods: Iterable[Pod]
) -> Iterator[str]:
    """For each resource that is missing, a warning that says which answers it weakens."""
    missing = defaultdict[tuple[str, str], list[str]](list)
    for resource in dict.fromkeys(map(resource_of, wanted)):
        if resource not in coverage.listed:
            effect = _EFFECTS.get(resource.partition(".")[0], "plugins that read them see none")
            missing[coverage.unread.get(resource, "not in the snapshot"), effect].append(resource)
    # Clusters before 1.34 serve no devices at this version, and most have no use for them.
    if (NOT_SERVED, _DEVICES) in missing and not any(pod.spec.resource_claims for pod in pods):
        del missing[NOT_SERVED, _DEVICES]
    for (why, effect), resources in missing.items():
        yield f"{', '.join(resources)} could not be read ({why}), so {effect}"
