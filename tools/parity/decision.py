"""Turns what kube-scheduler showed during one attempt into a recorded decision."""

from __future__ import annotations

import re

from tools.parity.casefile import Json, pod_key

REFUSED = 'forbidden: User "observer"'
# Before 1.33, victims are evicted within the attempt, so the refusal is in the message.
REFUSED_EVICTION = re.compile(rf' preemption: pods "([^"]+)" is {REFUSED}.* namespace "([^"]+)"')
NOT_STARTED = "9999"  # a pod with no start time counts as starting now, after every other


class NoDecision(Exception):
    """kube-scheduler did not try the pod, or the attempt ended in an error."""


def decide(
    pod: Json, log: list[Json], feasible: list[str], candidates: Json, pods_by_uid: dict[str, Json]
) -> Json:
    """`feasible` and `candidates` are what the extender saw; `log` is the attempt's entries."""
    last = {entry["msg"]: entry for entry in log}
    decision: Json = {
        "namespace": pod["metadata"]["namespace"],
        "name": pod["metadata"]["name"],
        "outcome": "Unschedulable",
        "feasible": [],
        "best": [],
        "scores": {},
        "totals": {},
        "message": "",
        "preemption": [],
        "candidates": {},
    }
    if failure := last.get("Error scheduling pod; retrying"):
        if REFUSED not in failure["err"]:
            raise NoDecision(f"scheduler error: {failure['err']}")
        return decision | _placement(pod, log, sorted(feasible))
    if "Unable to schedule pod; no nodes are registered to the cluster; waiting" in last:
        return decision | {"message": "no nodes available to schedule pods"}
    decision["message"] = last["Unable to schedule pod; no fit; waiting"]["err"]
    if refused := REFUSED_EVICTION.search(decision["message"]):
        nodes = {pod_key(p["metadata"]): p["spec"].get("nodeName") for p in pods_by_uid.values()}
        decision["message"] = decision["message"][: refused.start()]
        return decision | _preemption(nodes[f"{refused[2]}/{refused[1]}"], candidates, pods_by_uid)
    if REFUSED in decision["message"]:
        raise NoDecision("its message depends on a write (deallocating a claim) that was refused")
    if target := last.get("the target node for the preemption is determined"):
        decision |= _preemption(target["node"], candidates, pods_by_uid)
    return decision


def scores_and_totals(log: list[Json]) -> tuple[dict[str, dict[str, int]], dict[str, int]]:
    """Weighted scores by node and plugin, and their sums by node."""
    scores: dict[str, dict[str, int]] = {}
    totals: dict[str, int] = {}
    for entry in log:
        if entry["msg"] == "Plugin scored node for pod":
            scores.setdefault(entry["node"], {})[entry["plugin"]] = entry["score"]
        elif entry["msg"] == "Calculated node's final score for pod":
            totals[entry["node"]] = entry["score"]
    return scores, totals


def _placement(pod: Json, log: list[Json], feasible: list[str]) -> Json:
    scores, totals = scores_and_totals(log)
    # When the nominated node fits, no other node is looked at.
    nominated = feasible == [pod["status"].get("nominatedNodeName")]
    return {
        "outcome": "Schedulable",
        "feasible": None if nominated else feasible,
        "best": [n for n in feasible if not totals or totals[n] == max(totals.values())],
        "scores": dict(sorted(scores.items())),
        "totals": dict(sorted(totals.items())),
    }


def _preemption(chosen: str, candidates: Json, pods_by_uid: dict[str, Json]) -> Json:
    """Every candidate node, and those that tie with the chosen one: any might be picked."""
    shown, ranks = {}, {}
    for node, candidate in sorted(candidates.items()):
        victims = [pods_by_uid[victim["UID"]] for victim in candidate["Pods"]]
        shown[node] = {
            "victims": sorted(pod_key(victim["metadata"]) for victim in victims),
            "pdbViolations": candidate["NumPDBViolations"],
        }
        ranks[node] = (candidate["NumPDBViolations"], *_tie_key(victims))
    tied = [node for node in shown if ranks[node] == ranks[chosen]]
    return {
        "preemption": [{"node": node, "victims": shown[node]["victims"]} for node in tied],
        "candidates": shown,
    }


def _tie_key(victims: list[Json]) -> tuple[int, int, int, str]:
    priorities = [victim["spec"]["priority"] for victim in victims]
    top = max(priorities)
    starts = [
        victim["status"].get("startTime", NOT_STARTED)
        for victim in victims
        if victim["spec"]["priority"] == top
    ]
    return top, sum(priorities), len(victims), min(starts)
