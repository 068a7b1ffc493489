"""Checks a scheduler's placements with none of bayplan's code, so that no wrong answer is timed.

It knows only the hard rules that the workloads use, and refuses a pod that has another.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, islice

from bench.devices import allocation_faults
from bench.objects import PREFERRED, REQUIRED, Workload, key
from tools.apiclient import Json

MILLI = {"m": 1, "": 1000, "Ki": 1000 << 10, "Mi": 1000 << 20, "Gi": 1000 << 30}
CHECKED = {"containers", "nodeSelector", "tolerations", "affinity", "topologySpreadConstraints"}
HARMLESS = {"priorityClassName", "terminationGracePeriodSeconds", "serviceAccountName", "hostname"}


class InvalidPlacement(RuntimeError):
    pass


def validate(
    workload: Workload,
    placed: Mapping[str, str],
    evicted: Collection[str] = (),
    claims: Collection[Json] = (),
) -> None:
    """`placed` maps each pending pod's `namespace/name` to its node; `evicted` were running."""
    of_pods = _Outcome(workload, placed, set(evicted)).faults()
    if faults := list(islice(chain(of_pods, allocation_faults(workload, placed, claims)), 5)):
        raise InvalidPlacement(f"invalid placements: {'; '.join(faults)}")


class _Outcome:
    """The cluster at the end of a run."""

    def __init__(self, workload: Workload, placed: Mapping[str, str], evicted: set[str]) -> None:
        self.workload, self.placed, self.evicted = workload, placed, evicted
        self.nodes = {node["metadata"]["name"]: node for node in workload.nodes}
        self.home = {key(pod): pod["spec"]["nodeName"] for pod in workload.running} | {**placed}
        self.pods = [p for p in workload.running + workload.pending if key(p) not in evicted]
        self._counts: dict[tuple[str, ...], Counter[str]] = {}
        self._domains: dict[str, set[str]] = {}
        self._by_label: dict[tuple[str, ...], list[Json]] = defaultdict(list)
        for pod in self.pods:
            for label in pod["metadata"]["labels"].items():
                self._by_label[pod["metadata"]["namespace"], *label].append(pod)

    def faults(self) -> Iterator[str]:
        if lost := [p for p in self.workload.pending if self.placed.get(key(p)) not in self.nodes]:
            yield f"{len(lost)} pods are on no known node, such as {key(lost[0])}"
            return
        yield from self._overbooking()
        yield from self._evictions()
        for pod in self.workload.pending:
            _require_known_rules(pod)
            yield from (f"{key(pod)} {fault}" for fault in self._broken_rules(pod))
        yield from self._anti_affinity()

    def _overbooking(self) -> Iterator[str]:
        used: dict[str, Counter[str]] = defaultdict(Counter)
        for pod in self.pods:
            amounts = used[self.home[key(pod)]]
            amounts["pods"] += _milli("1")
            for container in pod["spec"]["containers"]:
                amounts.update(
                    {r: _milli(q) for r, q in container["resources"]["requests"].items()}
                )
        for name in sorted(set(self.placed.values())):
            for resource, amount in used[name].items():
                if amount > _milli(self.nodes[name]["status"]["allocatable"].get(resource, "0")):
                    yield f"{name} is overbooked on {resource}"

    def _evictions(self) -> Iterator[str]:
        classes = [obj for obj in self.workload.others if obj["kind"] == "PriorityClass"]
        values = {each["metadata"]["name"]: each["value"] for each in classes}

        def priority(pod: Json) -> int:
            return int(values.get(pod["spec"].get("priorityClassName"), 0))

        # Not per node: a preemptor may find room elsewhere by the time its victims are gone.
        highest = max(map(priority, self.workload.pending))
        for pod in self.workload.running:
            if key(pod) in self.evicted and priority(pod) >= highest:
                yield f"{key(pod)} was evicted with no pod of higher priority pending"

    def _broken_rules(self, pod: Json) -> Iterator[str]:
        spec, node = pod["spec"], self.nodes[self.home[key(pod)]]
        if not _selects(spec.get("nodeSelector", {}), node):
            yield "is outside its node selector"
        for taint in node["spec"].get("taints", []):
            tolerated = any(_tolerates(each, taint) for each in spec.get("tolerations", []))
            if taint["effect"] != "PreferNoSchedule" and not tolerated:
                yield f"does not tolerate {taint['key']}"
        for term in _required(pod, "podAffinity"):
            if not self._neighbours(pod, term):
                yield "has no pod of its affinity nearby"
        for constraint in spec.get("topologySpreadConstraints", []):
            if constraint["whenUnsatisfiable"] == "DoNotSchedule":
                yield from self._skew(pod, constraint)

    def _skew(self, pod: Json, constraint: Json) -> Iterator[str]:
        """This needs no order of placement, as long as every pod counted has the constraint.

        The skew held when the domain got its last pod, and the smallest count only grew since.
        """
        topology, counts = constraint["topologyKey"], self._matching(pod, constraint)
        selector = pod["spec"].get("nodeSelector", {})
        if (scope := f"{topology} {selector}") not in self._domains:
            eligible = (n for n in self.workload.nodes if _selects(selector, n))
            self._domains[scope] = {n["metadata"]["labels"][topology] for n in eligible}
        fewest = min((counts[domain] for domain in self._domains[scope]), default=0)
        if counts[self._domain(pod, topology)] - fewest > constraint["maxSkew"]:
            yield f"exceeds its skew over {topology}"

    def _anti_affinity(self) -> Iterator[str]:
        """Running pods' terms bind newcomers too, though not each other."""
        for pod in self.pods:
            for term in _required(pod, "podAntiAffinity"):
                if self._neighbours(pod, term, only_new=key(pod) not in self.placed):
                    yield f"{key(pod)} has a pod of its anti-affinity nearby"

    def _neighbours(self, pod: Json, term: Json, only_new: bool = False) -> int:
        """Other matching pods in the pod's domain."""
        itself = not only_new and _selects(term["labelSelector"]["matchLabels"], pod)
        return self._matching(pod, term, only_new)[self._domain(pod, term["topologyKey"])] - itself

    def _matching(self, pod: Json, term: Json, only_new: bool = False) -> Counter[str]:
        """Pods that match the term, by domain."""
        namespace, wanted = pod["metadata"]["namespace"], term["labelSelector"]["matchLabels"]
        if (scope := (namespace, str(term), str(only_new))) not in self._counts:
            self._counts[scope] = Counter(
                self._domain(other, term["topologyKey"])
                for other in self._by_label[namespace, *next(iter(wanted.items()))]
                if _selects(wanted, other) and (not only_new or key(other) in self.placed)
            )
        return self._counts[scope]

    def _domain(self, pod: Json, topology: str) -> str:
        return str(self.nodes[self.home[key(pod)]]["metadata"]["labels"][topology])


def _require_known_rules(pod: Json) -> None:
    spec = pod["spec"]
    unknown = spec.keys() - CHECKED - HARMLESS - {"volumes", "resourceClaims"}
    if not all("resourceClaimName" in entry for entry in spec.get("resourceClaims", [])):
        unknown.add("resourceClaims")
    unknown |= {kind for v in spec.get("volumes", []) for kind in v} - {"name", "projected"}
    unknown |= spec.get("affinity", {}).get("nodeAffinity", {}).keys() - {PREFERRED}
    unknown |= {"hostPort"} & {f for c in spec["containers"] for p in c.get("ports", []) for f in p}
    terms = _required(pod, "podAffinity") + _required(pod, "podAntiAffinity")
    for term in terms + spec.get("topologySpreadConstraints", []):
        unknown |= term.keys() - {"labelSelector", "topologyKey", "maxSkew", "whenUnsatisfiable"}
        unknown |= term["labelSelector"].keys() - {"matchLabels"}
    if unknown:
        raise ValueError(f"{key(pod)}: cannot validate {', '.join(sorted(unknown))}")


def _required(pod: Json, kind: str) -> list[Json]:
    return list(pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, []))


def _selects(labels: Json, obj: Json) -> bool:
    return labels.items() <= obj["metadata"]["labels"].items()


def _tolerates(toleration: Json, taint: Json) -> bool:
    return (
        toleration.get("key") in (None, taint["key"])
        and toleration.get("effect") in (None, taint["effect"])
        and (
            toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value")
        )
    )


def _milli(quantity: str) -> int:
    if not (match := re.fullmatch(r"(\d+)(m|[KMG]i|)", quantity)):
        raise ValueError(f"cannot validate the quantity {quantity}")
    return int(match[1]) * MILLI[match[2]]
