"""The Deployment controller: it rolls a new template out within maxSurge and maxUnavailable."""

from itertools import repeat

from bayplan._manifests.catalog import DEPLOYMENT
from bayplan._manifests.workload import TEMPLATE_HASH
from bayplan._objects import REPLICA_SET, merge_patch
from bayplan._world.journal import Objection

from .replica_set import ReplicaSetController, Vacancy, revision_of
from .templates import owner_reference

_MOST_PODS_RANKED_AGAIN = 500  # Ranking at each step takes quadratic time.


class DeploymentController(ReplicaSetController):
    def apply(self) -> None:
        assert self.workload
        self.find_outdated()
        workload = self.workload
        old = self.newest(self.outdated.values()) if self.outdated else None
        if workload.spec.paused:
            if old or not (self.pods or workload.manifest.dump):
                why = "it is paused, so its template is not rolled out and its pods are not counted"
                self.doubt("Paused", why)
                if old is None:
                    return
            self.outdated.clear()
            self.resize(Vacancy(old))
        elif old is None or workload.spec.strategy.type == "Recreate":
            self.delete_before_replacing(self.outdated.values())
            self.resize(Vacancy())
        else:  # The running template is scaled first, and only then is the new one rolled out.
            self.resize(Vacancy(old, is_outdated=True))
            self.withheld = self.replicas - (len(self.pods) - len(self.outdated))

    def is_rolling_out(self) -> bool:
        """Its pods are of several ReplicaSets, or the latest one has none yet."""
        assert self.workload
        one_of_each = {pod.labels.get(TEMPLATE_HASH): pod for pod in self.pods.values()}
        latest = revision_of(self.workload.running or self.workload)
        return not self.workload.spec.paused and (
            len(one_of_each) > 1
            or any(0 < revision_of(self.direct_owner(p)) < latest for p in one_of_each.values())
        )

    def prepare(self, vacancy: Vacancy) -> Objection | None:
        """Default spreading finds a Deployment's pods by the selector of their ReplicaSet."""
        if vacancy.predecessor is not None:
            return None
        workload, owner = self.template.workload, self.template.owner
        if self.api.find(REPLICA_SET, owner["name"], workload.namespace):
            return None
        revision = {TEMPLATE_HASH: self.template.revision}
        metadata = {
            "namespace": workload.namespace,
            "name": owner["name"],
            "uid": owner.get("uid", ""),
            "labels": workload.template_labels | revision,
            "ownerReferences": [owner_reference(DEPLOYMENT, workload.name, workload.uid)],
        }
        selector = merge_patch(workload.spec.selector, {"matchLabels": revision})
        replica_set = REPLICA_SET.convert({"metadata": metadata, "spec": {"selector": selector}})
        if (refusal := self.world.quotas.refusal(REPLICA_SET, replica_set)) is None:
            self.api.put(REPLICA_SET, replica_set)
        return refusal

    def roll(self) -> bool:
        """A refused pod counts as an unavailable one."""
        surge, unavailable = self.template.workload.rolling_limits(self.replicas)
        total = len(self.pods) + len(self.vacancies)
        if (more := min(self.withheld, self.replicas + surge - total)) > 0:
            self.withheld -= more
            self.vacancies += repeat(Vacancy(), more)
            return True
        if self.refusal and self.prepare(Vacancy()):  # Without its ReplicaSet, no rollout starts.
            return False
        broken = [pod for uid, pod in self.unready.items() if uid in self.outdated]
        available = len(self.pods) - len(self.unready)
        spare = min(available + len(broken) - (self.replicas - unavailable), len(self.outdated))
        self.delete(broken[: max(spare, 0)])
        if spare > len(broken) and len(self.pods) <= _MOST_PODS_RANKED_AGAIN:
            # An old pod that has got a new one as its neighbour goes first.
            self.outdated = {pod.uid: pod for pod in self.most_needed_first(self.outdated.values())}
        for _ in range(spare - len(broken)):
            self.delete([self.outdated.popitem()[1]])
        return spare > 0
