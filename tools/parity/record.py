"""Asks the real kube-scheduler about each pending pod of a cluster, alone, and saves the answers.

All pending pods are created up front behind a scheduling gate, so that claims can refer to their
uids and nominations count. Then each in turn is released, observed and deleted.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tools.binaries import RELEASE
from tools.controlplane import ControlPlane
from tools.parity.casefile import Json, pod_key
from tools.parity.decision import NoDecision, decide
from tools.parity.manifests import implied, is_built_in
from tools.parity.observer import ATTEMPT_ENDS, ATTEMPT_STARTS, Observer, grant_read_access
from tools.parity.store import KINDS, Store

GATE = {"name": "parity.example.com/wait"}
# Without the watch cache, the scheduler's first lists cannot be stale.
SERVER_FLAGS = ("--watch-cache=false", "--enable-priority-and-fairness=false")


@contextmanager
def recording_plane(release: str = RELEASE) -> Iterator[ControlPlane]:
    """A control plane that can record any number of cases, one after another."""
    with ControlPlane(SERVER_FLAGS, release=release) as plane:
        grant_read_access(plane)
        yield plane


def record(
    plane: ControlPlane, objects: list[Json], config: Json | None, warn: Callable[[str], None]
) -> Json:
    """The case for these objects. A pending pod that gets no decision is reported to `warn`."""
    with Store(plane) as store:
        store.load(_gated(obj) for obj in _loadable(plane, objects))
        cluster = [_ungated(obj) for obj in store.dump()]
        pods = {obj["metadata"]["uid"]: obj for obj in cluster if obj["kind"] == "Pod"}
        probes = sorted(filter(is_pending, pods.values()), key=is_nominated)
        decisions = []
        with Observer(plane, config) as observer:
            for probe in filter(is_nominated, probes):
                # The queue notes a gated pod's nomination on an update, not on first sight.
                plane.call(
                    "PATCH", plane.path(probe), {"metadata": {"annotations": {GATE["name"]: ""}}}
                )
            for probe in probes:
                try:
                    _require_eligible(probe, config)
                    decisions.append(_ask(plane, store, observer, probe, pods))
                except NoDecision as reason:
                    warn(f"{pod_key(probe['metadata'])}: no decision: {reason}")
    return {
        "kubernetes": plane.call("GET", "/version")["gitVersion"],
        "version": plane.release,
        "config": config,
        "cluster": {"apiVersion": "v1", "kind": "List", "items": cluster},
        "decisions": sorted(decisions, key=pod_key),
    }


def is_pending(obj: Json) -> bool:
    return obj["kind"] == "Pod" and not obj["spec"].get("nodeName")


def is_nominated(pod: Json) -> bool:
    return "nominatedNodeName" in pod["status"]


def _ask(
    plane: ControlPlane, store: Store, observer: Observer, probe: Json, pods: dict[str, Json]
) -> Json:
    key, uid = pod_key(probe["metadata"]), probe["metadata"]["uid"]
    plane.call("PATCH", plane.path(probe), {"spec": {"schedulingGates": None}})
    try:
        observer.log.wait_for(ATTEMPT_STARTS, key, timeout=10)
    except TimeoutError:
        raise NoDecision("it never entered the queue (is a ResourceClaim missing?)") from None
    else:
        log = observer.log.wait_for(ATTEMPT_ENDS, key)
    finally:
        store.remove(probe)
        observer.log.wait_for("Delete event for unscheduled pod", key)
        if is_nominated(probe):  # its room stays reserved for the probes still to come
            stand_in = _gated(probe)
            stand_in["metadata"]["name"] += "-stand-in"
            store.create(stand_in)
    seen = observer.extender
    return decide(probe, log, seen.feasible.get(uid, []), seen.candidates.get(uid, {}), pods)


def _require_eligible(probe: Json, config: Json | None) -> None:
    profiles = (config or {}).get("profiles") or [{}]
    names = {profile.get("schedulerName", "default-scheduler") for profile in profiles}
    if probe["spec"]["schedulerName"] not in names:
        raise NoDecision(f"no profile is named {probe['spec']['schedulerName']}")
    if "schedulingGates" in probe["spec"]:
        raise NoDecision("it has scheduling gates")
    if "deletionTimestamp" in probe["metadata"] or probe["status"]["phase"] != "Pending":
        raise NoDecision("it is finished or being deleted")


def _loadable(plane: ControlPlane, objects: list[Json]) -> list[Json]:
    objects = [copy.deepcopy(obj) for obj in objects if obj["kind"] in KINDS]
    for obj in objects:
        if plane.resource(obj["kind"], KINDS[obj["kind"]]).namespaced:
            obj["metadata"].setdefault("namespace", "default")
    return [obj for obj in objects + implied(objects) if not is_built_in(obj)]


def _gated(obj: Json) -> Json:
    if is_pending(obj):
        obj = copy.deepcopy(obj)
        obj["spec"].setdefault("schedulingGates", []).append(GATE)
    return obj


def _ungated(obj: Json) -> Json:
    if is_pending(obj):
        spec, status = obj["spec"], obj["status"]
        spec["schedulingGates"].remove(GATE)
        if not spec["schedulingGates"]:
            del spec["schedulingGates"]
            conditions = status.pop("conditions", [])
            if others := [c for c in conditions if c.get("reason") != "SchedulingGated"]:
                status["conditions"] = others
    return obj


def summary(decision: Json) -> str:
    if decision["best"]:
        return " or ".join(decision["best"])
    picks = [f"{', '.join(p['victims'])} on {p['node']}" for p in decision["preemption"]]
    return decision["message"] + (f" Preempts {' or '.join(picks)}." if picks else "")
