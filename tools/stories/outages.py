"""Lets nodes of each story fail, and compares what is left with what `bayplan outage` foretold."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tools.apiclient import Json
from tools.controlplane import wait_for
from tools.stories.check import bayplan
from tools.stories.ending import Objects, app, is_ready, name
from tools.stories.record import Performance
from tools.stories.stage import TIMEOUT, Stage, staged
from tools.stories.story import Story, as_list

_PATIENCE = 55
"""A quota lets go of a stuck pod at its first recount, every 20 s, after a grace period of 30."""


class Count(NamedTuple):
    """Of one workload's ready replicas."""

    seed: int
    workload: str
    before: int
    foretold: int
    real: int


def compare_outages(stories: Sequence[Story], say: Callable[[str], None]) -> list[Count]:
    for story in stories:
        in_own_region(story)
    with staged(stories) as stage:
        performance = Performance(stage, stories, say, patience=6)
        ready, dumps, scenarios = performance.prepare(), performance.dump(), {}
        for story in ready:
            answer = foretell(stage, dumps[story.seed], "node" if story.seed % 2 else "zone")
            # The other stories' nodes stay up, so the loss of all cannot be played.
            if hit := [s for s in answer if s["workloads"] and len(s["nodes"]) < len(story.nodes)]:
                scenarios[story.seed] = hit[story.seed // 2 % len(hit)]
        say("fail")
        for scenario in scenarios.values():
            fail(stage, scenario["nodes"])
        restless = stage.settle(scenarios, _PATIENCE, lambda *_: True)
        return [
            count
            for seed, scenario in scenarios.items()
            if seed not in restless
            for count in counts(seed, scenario, dumps[seed], stage.mirror.of(seed))
        ]


def in_own_region(story: Story) -> None:
    """The node controller judges the health of each zone, which stories must not share."""
    for pool in story.pools:
        region = {"topology.kubernetes.io/region": story.name("region")}
        pool["spec"]["labels"] = pool["spec"]["labels"] | region


def foretell(stage: Stage, dump: Objects, each: str) -> list[Json]:
    (path := stage.plane.dir / "outage.json").write_text(json.dumps(as_list(dump)))
    answer = bayplan("outage", "--each", each, "-f", str(path), "-o", "json")
    if answer.status > 1:
        raise RuntimeError(answer.errors)
    return json.loads(answer.output)["scenarios"]


def fail(stage: Stage, nodes: Sequence[str]) -> None:
    """`bayplan nodes` lets go of a node that loses its label. The conditions are then set as the
    node controller would set them after its grace period, which here is an hour."""
    paths = [f"/api/v1/nodes/{node}" for node in nodes]
    for path in paths:
        stage.plane.call("PATCH", path, {"metadata": {"labels": {"bayplan/run": None}}})
    for node in nodes:
        wait_for(lambda node=node: f"{node} was deleted" in stage.plane.log("nodes"), TIMEOUT)
    silent = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}
    for path in paths:
        stage.plane.call("PATCH", f"{path}/status", {"status": {"conditions": [silent]}})


def counts(seed: int, scenario: Json, before: Objects, after: Objects) -> list[Count]:
    """For the workloads that bayplan says are hit, and any others that are."""
    daemons = set(map(name, before.of_kind("DaemonSet")))
    had = Counter(app(pod) for pod in before.pods() if is_ready(pod) and app(pod) not in daemons)
    alive = (pod for pod in after.pods() if pod["spec"].get("nodeName") not in scenario["nodes"])
    has = Counter(map(app, filter(is_ready, alive)))
    said = {w["name"].rpartition("/")[2]: w["afterRescheduling"] for w in scenario["workloads"]}
    return [
        Count(seed, workload, count, said.get(workload, count), min(has[workload], count))
        for workload, count in had.items()
        if workload in said or has[workload] < count
    ]
