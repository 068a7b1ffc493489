"""A simulation summed up by workload and by pool, for the terminal and the page alike."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from bayplan._objects import POD, Pod
from bayplan._questions.explain import Explainer, Explanation
from bayplan._questions.layout import pool_of, zone_of
from bayplan._questions.results import PreemptedPod, Result
from bayplan._questions.scene import Scene
from bayplan._wording import counted, some

from .sentences import names


class Owners:
    """Names a pod's workload, as in `shop/deploy/web`. A bare pod stands for itself."""

    def __init__(self, scene: Scene) -> None:
        self._input = scene.input
        self._known: dict[Hashable, str] = {}

    def __call__(self, pod: Pod) -> str:
        if (owner := pod.metadata.controller) is None:
            return pod.key
        if (key := (pod.namespace, owner)) not in self._known:
            workload = self._input.workload_of(pod)
            self._known[key] = str(workload or f"{pod.namespace}/{owner.kind.lower()}/{owner.name}")
        return self._known[key]


@dataclass
class WorkloadRow:
    name: str
    nodes: list[str] = field(default_factory=list)
    """One entry for each pod that was placed."""
    zones: Counter[str] = field(default_factory=Counter)
    pending: list[tuple[Pod, str]] = field(default_factory=list)

    @property
    def placed(self) -> str:
        return f"{len(self.nodes):,} of {len(self.nodes) + len(self.pending):,}"

    @property
    def where(self) -> str:
        nodes = sorted(set(self.nodes))
        if len(nodes) < 2:
            return "".join(nodes)
        zones = [f"{count:,} in {zone}" for zone, count in sorted(self.zones.items()) if zone]
        return counted(len(nodes), "node") + (f"; {some(zones, 4)}" if zones else "")


@dataclass
class PoolRow:
    name: str
    nodes: int = 0
    allocatable: Counter[str] = field(default_factory=Counter)
    requested: Counter[str] = field(default_factory=Counter)

    def share(self, resource: str) -> float | None:
        size = self.allocatable[resource]
        return self.requested[resource] / size if size else None


class Overview:
    def __init__(self, scene: Scene, result: Result) -> None:
        self._scene, self.result = scene, result
        self.workloads = self._by_workload()
        self.pools = self._by_pool()

    @property
    def headline(self) -> str:
        summary = self.result.summary
        total, nodes = summary.scheduled + summary.unschedulable, counted(summary.nodes, "node")
        if not total:
            return f"No pod needs a node. The cluster has {nodes}."
        if not summary.unschedulable:
            text = f"{counted(total, 'pod')} placed in a cluster of {nodes}."
            text = f"Everything fits: {text}" if self.result.fits else text
        else:
            verb = "stays" if summary.unschedulable == 1 else "stay"
            text = (
                f"{summary.unschedulable:,} of {counted(total, 'pod')} {verb} Pending, "
                f"with {summary.scheduled:,} placed in a cluster of {nodes}."
            )
        if summary.preempted:
            text += f" Preemption evicted {counted(summary.preempted, 'pod')}."
        return text

    @property
    def cautions(self) -> list[str]:
        result, lines = self.result, []
        if budgets := list({name: None for e in result.preemptions for name in e.broken_budgets}):
            what = counted(len(budgets), "PodDisruptionBudget")
            lines.append(f"Preemption broke {what}: {some(budgets)}.")
        pending = [pod for row in self.workloads for pod, _ in row.pending]
        old = sum(bool(pod.metadata.resource_version) for pod in pending)
        if old and (old < len(pending) or result.summary.scheduled):
            were = "was" if old == 1 else "were"
            lines.append(f"{old:,} of the Pending pods {were} Pending in the cluster already.")
        if result.lost:
            lost = counted(len(result.lost), "pod")
            lines.append(f"Nothing brings back {lost} of the removed nodes: {some(result.lost)}.")
        return lines

    @property
    def resources(self) -> list[str]:
        """Those worth a column: cpu, memory, and the two fullest of the rest."""
        fullest: dict[str, float] = defaultdict(float)
        for pool in self.pools:
            for name in pool.requested.keys() - {"cpu", "memory"}:
                fullest[name] = max(fullest[name], pool.share(name) or 0)
        others = sorted((n for n in fullest if fullest[n]), key=lambda n: (-fullest[n], n))
        return ["cpu", "memory", *others[:2]]

    @property
    def preemptions(self) -> list[tuple[str, str, str, tuple[str, ...]]]:
        """Preemptor, node, victims and broken budgets. Those that broke any come first."""
        victims: dict[tuple[str, str], list[PreemptedPod]] = defaultdict(list)
        for each in self.result.preemptions:
            victims[each.preemptor, each.node].append(each)
        rows = [
            (by, node, names([each.victim for each in gone]), gone[0].broken_budgets)
            for (by, node), gone in victims.items()
        ]
        return sorted(rows, key=lambda row: not row[3])

    def explain(self, rows: Iterable[WorkloadRow]) -> list[Explanation]:
        """Each workload's first Pending pod, in the cluster as it ended up."""
        explainer = Explainer(self._scene.engine.scheduler, brief=0)
        return [self._scene.wait(explainer.explain(r.pending[0][0], alone=True)) for r in rows]

    def _by_workload(self) -> list[WorkloadRow]:
        owner_of, engine = Owners(self._scene), self._scene.engine
        rows: dict[str, WorkloadRow] = {}
        for each in self.result.pods:
            pod = engine.api.find(POD, each.name, each.namespace)
            if pod is None or pod.node_name != (each.node or ""):
                continue  # It was placed, and then preempted.
            row = rows.get(name := owner_of(pod)) or rows.setdefault(name, WorkloadRow(name))
            if node := engine.scheduler.cluster.node(pod.node_name):
                row.nodes.append(node.name)
                row.zones[zone_of(node.labels)] += 1
            else:
                row.pending.append((pod, each.message))
        return sorted(rows.values(), key=lambda row: (not row.pending, row.name))

    def _by_pool(self) -> list[PoolRow]:
        rows: dict[str, PoolRow] = {}
        for use in self.result.nodes:
            node = self._scene.engine.scheduler.cluster.node(use.name)
            name = pool_of(node.labels) if node else ""
            row = rows.get(name) or rows.setdefault(name, PoolRow(name))
            row.nodes += 1
            row.allocatable.update(use.allocatable)
            row.requested.update(use.requested)
        return sorted(rows.values(), key=lambda row: (-row.nodes, row.name))
