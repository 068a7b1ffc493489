"""The Deployment controller: it rolls a new template out within maxSurge and maxUnavailable."""

from collections.abc import Iterator
from itertools import repeat

from bayplan._manifests.catalog import DEPLOYMENT
from bayplan._manifests.workload import TEMPLATE_HASH
from bayplan._objects import REPLICA_SET, merge_patch
from bayplan._world.journal import Finding, Objection

from .replica_set import ReplicaSetController, Vacancy
from .templates import owner_reference

_MOST_PODS_RANKED_AGAIN = 500  # Ranking at each step takes quadratic time.


class DeploymentController(ReplicaSetController):
    _not_asked_for = 0
    """How many pods of the new template the rollout has yet to allow."""

    def apply(self) -> None:
        assert self.workload
        self.find_outdated()
        spec = self.workload.spec
        # The running template is scaled first, and only then is the new one rolled out.
        like_old = (
            Vacancy(self.newest(self.outdated.values()), is_outdated=True)
            if self.outdated
            else None
        )
        if spec.paused:
            if self.outdated or not (
                self.pods or self.workload.running or self.workload.manifest.dumped
            ):
                why = "it is paused, so its template is not rolled out and its pods are not counted"
                self.world.doubt(Objection("Paused", why, refuses=False), self.name, self.about)
                if like_old is None:
                    return
            self.outdated.clear()
            self.resize(like_old._replace(is_outdated=False) if like_old else Vacancy())
        elif like_old is None:
            self.resize(Vacancy())
        elif spec.strategy.type == "Recreate":
            self.delete(self.outdated.values())
            self.resize(Vacancy())
        else:
            self.resize(like_old)
            self._not_asked_for = self.replicas - (len(self.pods) - len(self.outdated))

    def reconcile(self) -> None:
        self.fill_vacancies()
        while (self.outdated or self._not_asked_for) and self._roll():
            self.fill_vacancies()

    def findings(self) -> Iterator[Finding]:
        if not self.outdated:
            return super().findings()
        new = (pod for uid, pod in self.unready.items() if uid not in self.outdated)
        return self.stall(new, self._not_asked_for + len(self.vacancies))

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

    def _roll(self) -> bool:
        """Take one step, if the limits allow one. A refused pod counts as an unavailable one."""
        surge, unavailable = self.template.workload.rolling_limits(self.replicas)
        total = len(self.pods) + len(self.vacancies)
        if (more := min(self._not_asked_for, self.replicas + surge - total)) > 0:
            self._not_asked_for -= more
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
