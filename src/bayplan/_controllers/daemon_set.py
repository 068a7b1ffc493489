"""The DaemonSet controller: a pod for each eligible node, updated a few nodes at a time."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from bayplan._manifests.workload import Workload
from bayplan._objects import NODE, POD, REQUIRED, Doc, NodeObject, Pod
from bayplan._objects.pod_facts import daemon_node
from bayplan._objects.taints import untolerated
from bayplan._world.admission import Admitted
from bayplan._world.api import renamed
from bayplan._world.world import EndedPod

from .replica_set import ReplicaSetController, Vacancy
from .templates import Template

_TOLERATED = (
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
)


class DaemonSetController(ReplicaSetController):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._surging: dict[str, Pod] = {}
        """By node: the old pods beside which a new one has been asked for."""

    def apply(self) -> None:
        self.find_outdated()
        if self.template.workload.spec.update_strategy.type == "OnDelete":
            self.outdated.clear()
        homes = {daemon_node(pod): pod for pod in self.pods.values()}
        nodes = self.api.objects[NODE].values()
        unwanted = (n for n in nodes if n.name in homes and not self._suits(n, running=True))
        self.delete(homes[node.name] for node in unwanted)
        self.replicas = len(self.pods)
        self.nodes_joined(node for node in nodes if node.name not in homes)

    def nodes_joined(self, nodes: Iterable[NodeObject]) -> None:
        for node in filter(self._suits, nodes):
            self.replicas += 1
            self.vacancies.append(Vacancy(place=node.name))

    def sample_pod(self) -> Pod:
        """One of its pods, with the template's own rules on where to go."""
        pod = self.world.scheduler.adapt(self.admitted(Vacancy(place="node")).pod)
        return replace(pod, rules=self._unadmitted.rules)

    def missing_pod(self, node: NodeObject) -> Pod | None:
        """The pod that it would create for a node that has none. Nothing is created."""
        joined = self.world.scheduler.cluster.node(node.name)
        own = (*joined.pods, *self.unready.values()) if joined else ()
        if not self._suits(node) or any(
            pod.uid in self.pods and daemon_node(pod) == node.name for pod in own
        ):
            return None
        pod, name = self.admitted(Vacancy(place=node.name)).pod, f"{self.name}/{node.name}"
        return self.world.scheduler.adapt(renamed(pod, name, name))

    def pod_ended(self, ended: EndedPod) -> None:
        if ended.how != "finished" and not ended.pod.terminating:
            self.replace(ended, max(self.backoff(ended.pod), ended.stops_at - self.world.time))

    def add_vacancy(self, vacancy: Vacancy) -> None:
        if self.api.find(NODE, vacancy.place):
            self.vacancies.append(Vacancy(place=vacancy.place) if vacancy.is_outdated else vacancy)

    def template_of(self, workload: Workload) -> Template:
        template = Template(workload)
        on_host = [("network-unavailable", "NoSchedule")] * template.spec.get("hostNetwork", False)
        tolerations = template.spec.setdefault("tolerations", [])
        for name, effect in (*_TOLERATED, *on_host):
            wanted = {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
            same = [each for each in tolerations if wanted.items() <= each.items()]
            for toleration in same:
                toleration.pop("tolerationSeconds", None)
            if not same:
                tolerations.append(wanted)
        return template

    def place_of(self, pod: Pod) -> str:
        return daemon_node(pod)

    def pod_from_template(self, place: Any) -> Doc:
        """The scheduler places a DaemonSet's pod, but only one node will do."""
        pod = self.template.pod()
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [place]}]}
        affinity = pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
        affinity[REQUIRED] = {"nodeSelectorTerms": [term]}
        return pod

    def create(self, vacancy: Vacancy, admitted: Admitted) -> Pod:
        pod = super().create(vacancy, admitted)
        if self.api.holds_pending_pods:  # Daemons are on a node from the moment it joins.
            self.world.queue_positions[pod.uid] = -1
        return pod

    def roll(self) -> bool:
        """An old pod that is not ready never waits."""
        surge, unavailable = self.template.workload.rolling_limits(self.replicas)
        broken = [pod for uid, pod in self.unready.items() if uid in self.outdated]
        starting = {
            daemon_node(pod) for uid, pod in self.unready.items() if uid not in self.outdated
        }
        starting.update(vacancy.place for vacancy in self.vacancies)
        if done := [node for node in self._surging if node not in starting]:
            self.delete(map(self._surging.pop, done))
            return True
        if surge:
            room, waiting = surge - len(self._surging), self._surging
            due = [pod for pod in broken if daemon_node(pod) not in waiting]
        else:
            room, waiting, due = unavailable - len(starting) - len(broken), {}, broken
        for uid in reversed(self.outdated):
            if room <= 0:
                break
            if uid not in self.unready and daemon_node(self.outdated[uid]) not in waiting:
                room, due = room - 1, [*due, self.outdated[uid]]
        for pod in due:
            # A NoSchedule taint lets the old pod stay, but keeps a new one off.
            node = self.api.find(NODE, daemon_node(pod))
            if is_replaced := node is not None and self._suits(node):
                self.vacancies.append(Vacancy(place=node.name))
            if surge and is_replaced and pod.uid not in self.unready:
                self._surging[daemon_node(pod)] = pod
            else:
                self.delete_before_replacing([pod])
        return bool(due)

    @cached_property
    def _unadmitted(self) -> Pod:
        """The controller picks nodes by the bare template, before admission adds to it."""
        return self.world.scheduler.adapt(POD.convert(self.template.pod()))

    def _suits(self, node: NodeObject, *, running: bool = False) -> bool:
        """Whether the controller starts a pod on the node, or leaves one `running` there."""
        pod, barring = self._unadmitted, ("NoExecute",) if running else ("NoExecute", "NoSchedule")
        required = pod.rules.required_nodes
        return (
            pod.node_name in ("", node.name)
            and (required is None or required.matches(node.name, node.labels))
            and all(t.effect not in barring for t in untolerated(node.taints, pod.spec.tolerations))
        )
