"""The kinds that bayplan reads, and how a document's kind is recognised."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from bayplan._objects import (
    DEVICE_TAINT_RULE,
    KINDS,
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    STATEFUL_SET,
    Fields,
    Kind,
)

DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets")
JOB = Kind("batch/v1", "Job", "jobs")
CRON_JOB = Kind("batch/v1", "CronJob", "cronjobs")
LIMIT_RANGE = Kind("v1", "LimitRange", "limitranges")
RESOURCE_QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False)
RUNTIME_CLASS = Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
CLAIM_TEMPLATE = Kind("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
NODE_POOL = Kind("bayplan/v1", "NodePool", "nodepools", namespaced=False)
WORKLOAD_KIND = Kind("bayplan/v1", "WorkloadKind", "workloadkinds", namespaced=False)
SNAPSHOT = Kind("bayplan/v1", "Snapshot", "snapshots", namespaced=False)
KARPENTER_POOL = Kind("karpenter.sh/v1", "NodePool", "nodepools", namespaced=False)
NODE_CLAIM = Kind("karpenter.sh/v1", "NodeClaim", "nodeclaims", namespaced=False)
EC2_NODE_CLASS = Kind("karpenter.k8s.aws/v1", "EC2NodeClass", "ec2nodeclasses", namespaced=False)
KARPENTER_KINDS = KARPENTER_POOL, NODE_CLAIM, EC2_NODE_CLASS

# With the short names that kubectl has for them.
WORKLOADS: dict[Kind[Any], str] = {
    DEPLOYMENT: "deploy",
    STATEFUL_SET: "sts",
    DAEMON_SET: "ds",
    REPLICA_SET: "rs",
    REPLICATION_CONTROLLER: "rc",
    JOB: "job",
    CRON_JOB: "cj",
}
_POLICIES = (LIMIT_RANGE, RESOURCE_QUOTA, PRIORITY_CLASS, RUNTIME_CLASS, CLAIM_TEMPLATE)

CLUSTER_KINDS: tuple[Kind[Any], ...] = tuple(
    kind
    for kind in dict.fromkeys([*KINDS, *WORKLOADS, *_POLICIES, AUTOSCALER])
    if kind is not DEVICE_TAINT_RULE
)
"""What is worth reading from a live cluster, besides the kinds that its scheduler watches."""

# Earlier versions in which every field that we read has the same place and meaning.
_SAME_SHAPE = {
    ("autoscaling/v1", "HorizontalPodAutoscaler"),
    ("autoscaling/v2beta1", "HorizontalPodAutoscaler"),
    ("autoscaling/v2beta2", "HorizontalPodAutoscaler"),
    ("batch/v1beta1", "CronJob"),
    ("policy/v1beta1", "PodDisruptionBudget"),
    ("node.k8s.io/v1beta1", "RuntimeClass"),
    ("scheduling.k8s.io/v1beta1", "PriorityClass"),
    ("storage.k8s.io/v1beta1", "CSIDriver"),
    ("storage.k8s.io/v1beta1", "CSIStorageCapacity"),
    ("storage.k8s.io/v1beta1", "StorageClass"),
    ("resource.k8s.io/v1beta2", "DeviceClass"),
    ("resource.k8s.io/v1alpha3", "DeviceTaintRule"),
    ("resource.k8s.io/v1beta2", "DeviceTaintRule"),
    ("resource.k8s.io/v1beta2", "ResourceClaim"),
    ("resource.k8s.io/v1beta2", "ResourceClaimTemplate"),
    ("resource.k8s.io/v1beta2", "ResourceSlice"),
}
# What the API server may send in place of the objects that were asked for.
_NOT_OBJECTS = {
    ("v1", "Status"): "the API server's answer to a request that failed, not the objects asked for",
    ("meta.k8s.io/v1", "Table"): "columns for display; get the objects with -o json or -o yaml",
    ("meta.k8s.io/v1", "PartialObjectMetadata"): "it has no spec; get the whole objects",
}
_OWN_VERSION = re.compile(r"bayplan/v[0-9]+((alpha|beta)[0-9]+)?")


def _refuse_other_releases(api_version: str, name: str) -> None:
    """Ignoring what a later release wrote would give a wrong answer."""
    ours = NODE_POOL.api_version
    if api_version == ours:
        raise ValueError(
            f"this release of bayplan has no kind {name!r}: use {ours} and {NODE_POOL.kind} "
            f"or {WORKLOAD_KIND.kind}, or upgrade bayplan"
        )
    if _OWN_VERSION.fullmatch(api_version):
        raise ValueError(
            f"{name} {api_version} is not known to this release of bayplan, which reads {ours}: "
            "upgrade bayplan, or correct the apiVersion"
        )
    if name in (NODE_POOL.kind, SNAPSHOT.kind) and "bayplan" in api_version.lower():
        raise ValueError(f"apiVersion {api_version!r} cannot be read: use {ours}")


@lru_cache(maxsize=1024)
def _misspelt(api_version: str, name: str) -> Kind[Any] | None:
    from difflib import get_close_matches

    kinds = {kind.kind: kind for kind in CLUSTER_KINDS if kind.api_version == api_version}
    return next(map(kinds.get, get_close_matches(name[:100], kinds, 1, 0.85)), None)


class Catalog:
    def __init__(self, extra_kinds: Iterable[Kind[Any]]) -> None:
        own = (*CLUSTER_KINDS, *KINDS, NODE_POOL, WORKLOAD_KIND)
        every = *KARPENTER_KINDS, *extra_kinds, *own
        self._kinds = {(kind.api_version, kind.kind): kind for kind in every}
        self._by_name = {kind.kind.lower(): kind for kind in own}

    def find(self, api_version: str, name: str) -> Kind[Any] | None:
        """None for a kind that has no bearing on scheduling. A near miss is a ValueError."""
        if kind := self._kinds.get((api_version, name)):
            return kind
        if not name:
            raise ValueError(
                "this is not a Kubernetes object: it has no kind. Give manifests, or what "
                "`kubectl get -o yaml`, `kubectl kustomize` or `helm template` prints"
            )
        if stands_for := _NOT_OBJECTS.get((api_version, name)):
            raise ValueError(f"this is a {name}: {stands_for}")
        _refuse_other_releases(api_version, name)
        if not name.isascii():
            raise ValueError(f"the kind {name[:60]!a} must be in plain letters")
        if not (meant := self._by_name.get(name.lower()) or _misspelt(api_version, name)):
            return None
        if (api_version, name) in _SAME_SHAPE:
            return meant
        group = api_version.rpartition("/")[0]
        if "." in group.removesuffix(".k8s.io") and group != meant.group:
            return None  # Another project's kind of that name, such as Volcano's Job.
        raise ValueError(
            f"apiVersion {api_version!r} and kind {name!r} cannot be read: "
            f"use {meant.api_version} and {meant.kind}"
        )

    def canonical(self, kind: Kind[Any]) -> Kind[Any]:
        """A plugin may declare its own Kind for objects that we read too."""
        return self._kinds[kind.api_version, kind.kind]


NOT_SERVED = "not served"


class Coverage(Fields, frozen=True):
    """Resources are named as kubectl names them: `pods`, `jobs.batch`."""

    listed: tuple[str, ...]
    unread: Mapping[str, str] = {}
    """With the reason: `forbidden` or `not served`."""
    version: str = ""
    """The API server's, as in v1.34.3. Older snapshots have none."""
    has_disruption_annotations: bool = False
    """Older snapshots have lost those, such as do-not-disrupt."""


class Snapshot(Fields, frozen=True):
    """The last item of a snapshot, which marks it as a whole cluster. Only ever add fields."""

    status: Coverage


def resource_of(kind: Kind[Any]) -> str:
    return f"{kind.plural}.{kind.group}" if kind.group else kind.plural
