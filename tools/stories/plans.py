"""Asks bayplan for a plan for a story's cluster, runs its script there, and judges the ending."""

from __future__ import annotations

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from tools.apiclient import Json
from tools.controlplane import binary, wait_for
from tools.stories.check import bayplan
from tools.stories.ending import Objects, app, is_ready, job_failure, name, uid
from tools.stories.generate import generate
from tools.stories.record import Performance, nothing_is_starting
from tools.stories.stage import TIMEOUT, Stage, staged
from tools.stories.story import HOSTNAME, Story, as_list, manifest

Kind = Literal["plain", "steered", "rolling"]

_SAMPLED_ABOVE = 100
_STEP_SECONDS = 300
_POOL = "bayplan/pool"


class Run(NamedTuple):
    seed: int
    evictions: int
    problems: list[str]


class Plan(NamedTuple):
    story: Story
    before: Objects
    script: str

    @staticmethod
    def of(kind: Kind, story: Story, dump: Objects, folder: Path) -> Plan | None:
        """None unless there is a safe plan that drains a node with some pod that must move."""
        (path := folder / f"{story.name('plan')}.json").write_text(json.dumps(as_list(dump)))
        general = f"-l {_POOL}={story.name('general')}"
        if len(story.nodes) > _SAMPLED_ABOVE:  # Most are empty, and would only take time to drain.
            hosts = sorted({pod["spec"].get("nodeName") for pod in _movable(dump)} - {None})
            general = f"-l '{HOSTNAME} in ({', '.join(hosts[:4])})'"
        question = {
            "plain": "consolidate --time-limit 10",
            "steered": f"consolidate {general} --time-limit 10 --steer",
            "rolling": f"drain {general} --batch {1 + story.seed % 3}",
        }[kind]
        answer = bayplan(*shlex.split(question), "-f", str(path), "-o", "script")
        if answer.status > 1:
            raise RuntimeError(f"story {story.seed}: {answer.errors}")
        drained = _drained(answer.output)
        moves = any(pod["spec"].get("nodeName") in drained for pod in _movable(dump))
        return Plan(story, dump, answer.output) if moves else None


def story_for(kind: Kind, seed: int) -> Story:
    """Nodes can be freed only where there is room, while a surge is needed where there is none."""
    story = generate(seed, *{"plain": (1, 0.8), "steered": (2, 0.7), "rolling": (1, 1)}[kind])
    if kind == "steered" and seed % 20 == 2:  # The scheduler then scores only a sample.
        spec = story.pools[0]["spec"] | {"count": _SAMPLED_ABOVE + 10}
        story.pools.append(manifest("bayplan/v1", "NodePool", story.name("wide"), spec=spec))
    return story


def carried_out(
    kind: Kind,
    count: int,
    first_seed: int,
    at_once: int,
    say: Callable[[str], None],
    keep: Path | None = None,
) -> Iterator[Run]:
    """At least `count` plans, with `at_once` stories to a control plane."""
    drawn = (story_for(kind, seed) for seed in itertools.count(first_seed))
    hopeful = filter(_can_be_replaced, drawn) if kind == "rolling" else drawn
    while count > 0:
        stories = list(itertools.islice(hopeful, at_once))
        with staged(stories) as stage:
            performance = Performance(stage, stories, say, patience=6)
            ready, dumps = performance.prepare(), performance.dump()
            every = (Plan.of(kind, story, dumps[story.seed], stage.plane.dir) for story in ready)
            for run in carry_out(stage, list(filter(None, every))):
                say(f"{kind} {run}")
                if run.problems and keep:
                    keep.mkdir(parents=True, exist_ok=True)
                    for path in stage.plane.dir.glob(f"s{run.seed}-plan.*"):
                        shutil.copy(path, keep / f"{kind}-{path.name}")
                count -= 1
                yield run


def _can_be_replaced(story: Story) -> bool:
    """Most stories have some pod that can never move, and are not worth setting up."""
    budgets = Objects(story.later).of_kind("PodDisruptionBudget")
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(as_list([*story.pools, *story.setting, *story.workloads, *budgets]), file)
        file.flush()
        flags = f"-l {_POOL}={story.name('general')} --batch 1 --surge 99"
        return bayplan("drain", *flags.split(), "-f", file.name).status == 0


def start_script(stage: Stage, story: Story, script: str, **env: str) -> subprocess.Popen[bytes]:
    """Its kubectl lists only the story's nodes, so that it steers no other story's pods."""
    plane, title = stage.plane, story.name("plan")
    (path := plane.dir / f"{title}.sh").write_text(script)
    (kubectl := plane.dir / story.name("bin") / "kubectl").parent.mkdir()
    own = ",".join(map("=".join, story.node_selector.items()))
    kubectl.write_text(
        f'#!/bin/sh\ncase "$*" in *" get nodes -o "*) set -- --selector={own} "$@"; esac\n'
        f'exec {shlex.quote(binary("kubectl"))} "$@"\n'
    )
    kubectl.chmod(0o755)
    search_path = f"{kubectl.parent}{os.pathsep}{os.environ['PATH']}"
    env |= {"PATH": search_path, "INTERVAL": "1", "TIMEOUT": str(_STEP_SECONDS)}
    flags = f"--kubeconfig={plane.kubeconfig()}", f"--cache-dir={plane.dir / 'kubectl'}"
    return plane.spawn(title, ["bash", str(path), *flags], env)


def carry_out(stage: Stage, plans: Sequence[Plan]) -> list[Run]:
    """All at once."""
    executions = [_Execution(stage, each) for each in plans]
    while running := [each for each in executions if each.process.poll() is None]:
        for each in running:  # They end, as each wait of a script has a limit.
            each.provider.serve()
            stage.driver.serve(stage.mirror.of(each.seed))
        time.sleep(0.1)
    stage.settle((each.seed for each in executions), 0, lambda _, now: nothing_is_starting(now))
    return [each.judge() for each in executions]


class _Execution:
    def __init__(self, stage: Stage, plan: Plan) -> None:
        self._stage, self._plan, self.seed = stage, plan, plan.story.seed
        self._broken: dict[str, None] = {}
        self._seen = set(map(uid, _movable(plan.before)))
        self._earlier_victims = set(stage.mirror.preempted[self.seed])
        stage.mirror.on_pod[self.seed] = self._look
        self.provider, self._title = _Provider(stage, *plan[:2]), plan.story.name("plan")
        self.process = start_script(stage, plan.story, plan.script, **self.provider.hooks)

    def judge(self) -> Run:
        mirror, (_, before, script) = self._stage.mirror, self._plan
        del mirror.on_pod[self.seed]
        after, victims = mirror.of(self.seed), mirror.preempted[self.seed]
        problems = [*self._broken, *_harm(before, after), *_not_as_planned(before, after, script)]
        problems += (
            f"{name(victims[k])} is preempted" for k in victims.keys() - self._earlier_victims
        )
        if self.process.returncode:
            problems.append(f"the script stopped: {self._stage.plane.log(self._title)[-500:]}")
        return Run(self.seed, len(self._seen) - len(_movable(after)), problems)

    def _look(self, cluster: Objects) -> None:
        self._broken |= dict.fromkeys(_broken_budgets(self._plan.before, cluster))
        self._seen.update(map(uid, _movable(cluster)))


class _Provider:
    """Stands in for a cloud: it adds and removes nodes when the script's hooks ask it to."""

    def __init__(self, stage: Stage, story: Story, before: Objects) -> None:
        self._stage, self._plane, self._story, self._before = stage, stage.plane, story, before
        self._requests, self._served = self._plane.dir / story.name("requests"), 0
        self._requests.touch()
        self._spares: list[str] | None = None
        self.hooks = {}
        for verb in ("add", "remove"):
            hook = self._plane.dir / story.name(verb)
            hook.write_text(f'#!/bin/sh\necho {verb} "$@" >>{shlex.quote(str(self._requests))}\n')
            hook.chmod(0o755)
            self.hooks[f"{verb.upper()}_NODES"] = str(hook)

    def serve(self) -> None:
        for line in self._requests.read_text().splitlines()[self._served :]:
            self._served += 1
            verb, *arguments = line.split()
            if verb == "add":
                for _ in range(int(arguments[0])):
                    self._add(dict(each.split("=") for each in arguments[1].split(",")))
            else:
                self._remove(arguments)

    def _add(self, labels: dict[str, str]) -> None:
        """A spare node becomes one of the story's when it gets its labels."""
        if self._spares is None:
            self._spares = self._register_spares()
        node = self._spares.pop()
        metadata: Json = {"labels": labels | self._story.node_selector}
        for model in self._before.of_kind("CSINode")[:1]:
            drivers = [each | {"nodeID": node} for each in model["spec"]["drivers"]]
            self._plane.create(
                manifest(model["apiVersion"], "CSINode", node, spec={"drivers": drivers})
            )
            attaches = "volumes.kubernetes.io/controller-managed-attach-detach"
            metadata["annotations"] = {attaches: "true"}
        self._plane.call("PATCH", f"/api/v1/nodes/{node}", {"metadata": metadata})

    def _register_spares(self) -> list[str]:
        """Not before the script has started, or it would not take them for new."""
        title, spec = self._story.name("new"), self._story.pools[0]["spec"] | {"labels": {}}
        path = self._plane.dir / f"{title}.json"
        path.write_text(json.dumps(manifest("bayplan/v1", "NodePool", title, spec=spec)))
        flags = [f"--filename={path}", f"--kubeconfig={self._plane.kubeconfig()}", "--no-taint"]
        self._plane.spawn(title, [sys.executable, "-m", "bayplan", "nodes", *flags])
        wait_for(lambda: "serving" in self._plane.log(title), TIMEOUT, "the spare nodes")
        return [f"{title}-{index}" for index in range(spec["count"])]

    def _remove(self, nodes: Sequence[str]) -> None:
        for node in nodes:
            self._plane.delete(manifest("v1", "Node", node))
        for pod in self._stage.mirror.of(self._story.seed).of_kind("Pod"):
            if pod["spec"].get("nodeName") in nodes:
                self._plane.delete(pod)


def _steps(script: str, verb: str) -> list[list[str]]:
    steps = (shlex.split(line) for line in script.splitlines() if line.startswith("  step "))
    return [words[3:] for words in steps if words[2] == verb]


def _drained(script: str) -> set[str]:
    return {node for _, *nodes in _steps(script, "drain") for node in nodes}


def _movable(cluster: Objects) -> list[Json]:
    return [
        pod
        for pod in cluster.pods()
        if "deletionTimestamp" not in pod["metadata"]
        and all(each["kind"] != "DaemonSet" for each in pod["metadata"].get("ownerReferences", ()))
    ]


def _broken_budgets(before: Objects, now: Objects) -> Iterator[str]:
    """Counted from the pods, as a budget's own status lags behind them."""
    for budget in before.of_kind("PodDisruptionBudget"):
        labels = budget["spec"]["selector"]["matchLabels"].items()
        had, has = (
            sum(
                is_ready(pod) and labels <= pod["metadata"]["labels"].items()
                for pod in _movable(cluster)
                if pod["metadata"]["namespace"] == budget["metadata"]["namespace"]
            )
            for cluster in (before, now)
        )
        if has < min(had, budget["status"]["desiredHealthy"]):
            yield f"the budget {name(budget)} was broken"


def _harm(before: Objects, after: Objects) -> Iterator[str]:
    """Fewer placed pods tell of a Pending one, but also of one that was never created."""
    for state, holds in (("placed", lambda pod: "nodeName" in pod["spec"]), ("ready", is_ready)):
        had, has = (Counter(map(app, filter(holds, _movable(each)))) for each in (before, after))
        yield from (f"{app} has {count} fewer {state}" for app, count in (had - has).items())
    had, has = (
        {name(j) for j in each.of_kind("Job") if job_failure(j)} for each in (before, after)
    )
    yield from (f"the Job {job} failed" for job in has - had)


def _not_as_planned(before: Objects, after: Objects, script: str) -> Iterator[str]:
    drained = _drained(script)
    for pod in _movable(after):
        if pod["spec"].get("nodeName") in drained:
            yield f"{name(pod)} is on a drained node"
    for node in after.of_kind("Node"):
        if any(each["key"] == "bayplan/steering" for each in node["spec"].get("taints", ())):
            yield f"{name(node)} is still steered"
    if moves := _steps(script, "move"):
        had, has = (
            Counter(p["spec"].get("nodeName") for p in _movable(c)) for c in (before, after)
        )
        for *_, source, destination in moves:
            had.update({source: -1, destination: 1})
        yield from (f"{node} lacks a pod that was sent there" for node in had - has if node)
