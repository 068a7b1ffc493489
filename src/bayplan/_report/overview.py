"""A simulation summed up by workload and by pool, for the terminal and the page alike."""

from collections import defaultdict

from bayplan._questions import simulate
from bayplan._questions.results import PreemptedPod
from bayplan._questions.simulate import WorkloadPods
from bayplan._wording import counted, some

from .sentences import names


def placed(row: WorkloadPods) -> str:
    return f"{row.by_node.total():,} of {row.by_node.total() + len(row.pending):,}"


def where(row: WorkloadPods) -> str:
    if len(row.by_node) < 2:
        return "".join(row.by_node)
    zones = [f"{count:,} in {zone}" for zone, count in sorted(row.by_zone.items()) if zone]
    return counted(len(row.by_node), "node") + (f"; {some(zones, 4)}" if zones else "")


class Overview:
    def __init__(self, record: simulate.Overview) -> None:
        self.record, self.result = record, record.result
        self.workloads, self.pools = record.workloads, record.pools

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
        pending = [pod for row in self.workloads for pod in row.pending]
        old = self.record.pending_before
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
            for name in pool.shares.keys() - {"cpu", "memory"}:
                fullest[name] = max(fullest[name], pool.shares[name])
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
