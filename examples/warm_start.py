"""Permit and PreBind: a pod that reads a data set is bound once its node has fetched the data.

Only a few fetches run at once. The other pods hold their room at Permit until it is their turn.
The plugin asks for a fetch with a ConfigMap, and the node's agent answers with a node label.
"""

from dataclasses import dataclass

import bayplan
from bayplan import ApiError, Cycle, Node, Pod, Reject, Wait

DATASET = "example.com/dataset"
CACHED = "cached.example.com/"
CONFIG_MAP = bayplan.Kind("v1", "ConfigMap", "configmaps")


class WarmStart(bayplan.Plugin):
    @dataclass
    class Args:
        fetches: int = 2
        timeout_seconds: float = 600

    def __init__(self) -> None:
        self._fetching: set[str] = set()
        self._line: list[str] = []

    def permit(self, cycle: Cycle, node: Node) -> Wait | None:
        if self._is_ready(cycle.pod, node.name):
            return None
        if len(self._fetching) < self.args.fetches:
            self._fetching.add(cycle.pod.uid)
            return None
        self._line.append(cycle.pod.uid)
        return Wait(self.args.timeout_seconds)

    async def pre_bind(self, cycle: Cycle, node_name: str) -> Reject | None:
        pod, api = cycle.pod, self.handle.api
        if not self._is_ready(pod, node_name):
            name = f"fetch-{pod.labels[DATASET]}-{node_name}"
            request = {
                "metadata": {"name": name, "namespace": pod.namespace},
                "data": {"dataset": pod.labels[DATASET], "node": node_name},
            }
            try:
                await api.create(CONFIG_MAP, {"apiVersion": "v1", "kind": "ConfigMap"} | request)
            except ApiError as error:
                if error.status != 409:  # Another pod has asked already.
                    raise
            timeout = self.args.timeout_seconds
            if not await self.handle.until(lambda: self._is_ready(pod, node_name), timeout):
                return Reject(f"node(s) did not fetch {pod.labels[DATASET]} in time")
        self._pass_turn_on(pod)
        return None

    def unreserve(self, cycle: Cycle, node_name: str) -> None:
        if cycle.pod.uid in self._line:
            self._line.remove(cycle.pod.uid)
        self._pass_turn_on(cycle.pod)

    def _pass_turn_on(self, pod: Pod) -> None:
        self._fetching.discard(pod.uid)
        if self._line and len(self._fetching) < self.args.fetches:
            self._fetching.add(uid := self._line.pop(0))
            for waiting in self.handle.waiting():
                if waiting.pod.uid == uid:
                    waiting.allow(self.name)

    def _is_ready(self, pod: Pod, node_name: str) -> bool:
        if DATASET not in pod.labels:
            return True
        node = self.handle.node(node_name)
        return node is not None and CACHED + pod.labels[DATASET] in node.labels
