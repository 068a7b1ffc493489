"""The status that the disruption controller would give a PodDisruptionBudget."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from bayplan._manifests.catalog import DAEMON_SET, JOB
from bayplan._manifests.controllers import is_ready
from bayplan._manifests.decoding import as_stored
from bayplan._manifests.manifest import Doc, Manifest, blame, dig
from bayplan._manifests.ownership import Ownership
from bayplan._objects import DISRUPTION_BUDGET, Fields, Pod
from bayplan._objects.groups import PodDisruptionBudget
from bayplan._objects.kind import as_struct
from bayplan._objects.selectors import LabelSelector, compile_selector

_PERCENTAGE = re.compile(r"(100|[0-9]{1,2})%")


class _Spec(Fields, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class _Budget(Fields, frozen=True):
    spec: _Spec = _Spec()


def budgets_among(
    manifests: list[Manifest], pods: Iterable[Pod], ownership: Ownership
) -> Iterator[PodDisruptionBudget]:
    neighbours = defaultdict(list)
    for pod in pods if manifests else ():
        neighbours[pod.namespace].append(pod)
    for manifest in manifests:
        with blame(manifest):
            document = as_stored(manifest)
            status = budget_status(document, neighbours[manifest.namespace], ownership)
            # A status that was written by hand stands. Generators leave one that is all zeros.
            given = document.get("status")
            if not given or (dig(given, "expectedPods") == 0 and not any(given.values())):
                document["status"] = status
            yield DISRUPTION_BUDGET.convert(document)


def budget_status(document: Doc, neighbours: Iterable[Pod], ownership: Ownership) -> Doc:
    """`neighbours` are the pods of the budget's namespace."""
    spec = as_struct(document, _Budget).spec
    if spec.min_available is not None and spec.max_unavailable is not None:
        raise ValueError("spec: give either minAvailable or maxUnavailable")
    selector = compile_selector(spec.selector)
    pods = [pod for pod in neighbours if selector.matches(pod.labels)]
    expected = desired = 0
    if spec.max_unavailable is not None:
        expected = _expected(pods, ownership)
        desired = max(0, expected - _share(spec.max_unavailable, expected, "maxUnavailable"))
    elif spec.min_available is not None:
        expected = len(pods) if isinstance(spec.min_available, int) else _expected(pods, ownership)
        desired = _share(spec.min_available, expected, "minAvailable")
    healthy = sum(is_ready(pod) and not pod.terminating for pod in pods)
    return {
        "expectedPods": expected,
        "desiredHealthy": desired,
        "currentHealthy": healthy,
        "disruptionsAllowed": max(0, healthy - desired) if expected else 0,
    }


def _expected(pods: list[Pod], ownership: Ownership) -> int:
    """The replicas that the pods' controllers want. It is 0 if one of them has no such count."""
    workloads, unknown = set(), 0
    for pod in pods:
        if owner := pod.metadata.controller:
            if owner.kind in (DAEMON_SET.kind, JOB.kind):
                return 0
            if chain := ownership.chain(pod):
                workloads.add(chain[-1])
            else:
                unknown += not pod.terminating
    return unknown + sum(workload.replicas for workload in workloads)


def _share(given: int | str, total: int, field: str) -> int:
    if isinstance(given, int) and given >= 0:
        return given
    if match := _PERCENTAGE.fullmatch(str(given)):
        return -(-int(match[1]) * total // 100)
    raise ValueError(f"spec.{field}: {given!r} is neither a count nor a percentage such as 25%")
