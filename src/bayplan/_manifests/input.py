"""A loaded input, and the further pods and nodes that questions about it call for."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from bayplan._errors import InputError
from bayplan._manifests.budgets import budgets_among
from bayplan._manifests.catalog import DAEMON_SET
from bayplan._manifests.controllers import Controllers
from bayplan._manifests.limits import MAX_MADE_PODS, MAX_POOL_NODES
from bayplan._manifests.manifest import Doc, blame, dig
from bayplan._manifests.nodepool import NodePool
from bayplan._manifests.pods import Made, copied
from bayplan._manifests.templates import COMPLETION_INDEX
from bayplan._manifests.workload import Workload, find_workload
from bayplan._objects import DISRUPTION_BUDGET, NODE, Kind, NodeObject, Pod
from bayplan._objects.groups import PodDisruptionBudget

MIRROR = "kubernetes.io/config.mirror"


class Input:
    """Methods return new objects under names not used before, and leave `objects` as it is."""

    def __init__(self, controllers: Controllers, pools: dict[str, NodePool]) -> None:
        self._controllers, self._factory = controllers, controllers.factory
        self._inventory = controllers.factory.inventory
        self._next_node: Counter[str] = Counter()
        self.objects: dict[Kind[Any], list[Any]] = {}
        self.pools = pools
        self.workloads = controllers.ownership.workloads
        """By `NAMESPACE/KIND/NAME`, with kubectl's short kinds: `shop/deploy/web`."""
        self.coverage = self._inventory.coverage
        """What was read of a live cluster or a snapshot, if the input has one."""
        self.passed_over = self._inventory.passed_over
        """How many objects there were of each kind that has no bearing on scheduling."""

    @property
    def warnings(self) -> list[str]:
        return self._inventory.warnings.lines()

    def workload(self, name: str) -> Workload:
        """By a name as people give it: `deploy/web`, `statefulset/db`, `shop/deploy/web`."""
        try:
            return find_workload(self.workloads, name, self._inventory.namespace)
        except LookupError as error:
            raise InputError(str(error)) from None

    def workload_of(self, pod: Pod) -> Workload | None:
        """The topmost one in the input: the Deployment rather than its ReplicaSet."""
        chain = self._controllers.ownership.chain(pod)
        return chain[-1] if chain else None

    def copies(self, of: Pod | Workload, count: int) -> Made:
        """`count` more pending pods, with any claims of their own."""
        if not 0 <= count <= MAX_MADE_PODS:
            raise InputError(f"the number of copies must be from 0 to {MAX_MADE_PODS:,}")
        if isinstance(of, Workload):
            return self._controllers.more(of, count)
        workload = self.workload_of(of)
        if workload and workload.spec.volume_claim_templates:
            return self._controllers.more(workload, count)
        return self._factory.create_many(self._afresh(of), f"{of.name}-", count, of.key)

    def replacement(self, pod: Pod) -> Made:
        """What the pod's controller creates once the pod is gone, if it has one.

        The pod itself is the pattern, since its template lacks what webhooks added.
        """
        owner = pod.metadata.controller
        if owner is None or owner.kind == "Node" or MIRROR in pod.metadata.annotations:
            return []
        document = self._afresh(pod)
        workload = self.workload_of(pod)
        if workload and (pinned := dig(workload.spec.template, "spec", "nodeName")):
            document["spec"]["nodeName"] = pinned
        name = pod.name
        if owner.kind != "StatefulSet":
            index = pod.metadata.annotations.get(COMPLETION_INDEX)
            prefix = f"{owner.name}-{index}-" if index else f"{owner.name}-"
            name = self._factory.fresh_name(pod.namespace, prefix)
        return self._factory.create(document, name, pod.key)

    def budgets(self, pods: Iterable[Pod]) -> list[PodDisruptionBudget]:
        """The budgets that came as manifests, with the status that they have among these pods."""
        manifests = [m for m in self._inventory[DISRUPTION_BUDGET] if not m.dumped]
        return list(budgets_among(manifests, pods, self._controllers.ownership))

    def more_nodes(self, pool: str | NodePool, count: int) -> Made:
        """`count` more nodes of a pool, and then their DaemonSets' pods, pending."""
        made = self.pool_nodes(pool, count)
        nodes: list[NodeObject] = [each for kind, each in made if kind is NODE]
        for workload in self.workloads.values():
            if workload.kind is DAEMON_SET:
                template = self._controllers.template(workload)
                for node in filter(template.wants, nodes):
                    made += template.daemon(node)
        return made

    def pool_nodes(self, pool: str | NodePool, count: int) -> Made:
        """As `more_nodes`, without pods."""
        if isinstance(pool, str):
            if pool not in self.pools:
                raise InputError(f"the input has no NodePool named {pool!r}")
            pool = self.pools[pool]
        if not 0 <= count <= MAX_POOL_NODES:
            raise InputError(f"the number of nodes must be from 0 to {MAX_POOL_NODES:,}")
        inventory, made = self._inventory, []
        for _ in range(count):
            while ("", pool.node_name(self._next_node[pool.name])) in inventory.manifests[NODE]:
                self._next_node[pool.name] += 1
            with blame(f"NodePool {pool.name}"):
                for document in pool.documents(self._next_node[pool.name]):
                    kind = inventory.catalog.find(document["apiVersion"], document["kind"])
                    assert kind
                    made.append((kind, kind.convert(document, kind in inventory.whole)))
            self._next_node[pool.name] += 1
        return made

    def _afresh(self, pod: Pod) -> Doc:
        """The pod as it was when it was admitted, before it had a name or a node."""
        fields = {"metadata": pod.metadata, "spec": pod.spec}
        document = pod.whole() if pod.raw else copied(fields)
        kept = ("labels", "annotations", "ownerReferences")
        metadata = {key: value for key, value in document["metadata"].items() if key in kept}
        spec = document["spec"]
        spec.pop("nodeName", None)
        for volume in spec.get("volumes") or ():
            if volume.get("ephemeral") == {}:  # We keep no template, but its claim is as good.
                claim = self._factory.storage.document(
                    (pod.namespace, f"{pod.name}-{volume['name']}")
                )
                if claim:
                    wanted = {k: v for k, v in claim["spec"].items() if k != "volumeName"}
                    volume["ephemeral"] = {"volumeClaimTemplate": {"spec": wanted}}
        return {"metadata": metadata | {"namespace": pod.namespace}, "spec": spec}
