"""The rolling updates in an input. Loading shows only their end, with all the old pods gone."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from bayplan._manifests.catalog import DEPLOYMENT
from bayplan._manifests.controllers.int_or_percent import scaled
from bayplan._manifests.controllers.reconcile import Controllers
from bayplan._manifests.controllers.workload import Workload
from bayplan._manifests.manifest import error_context
from bayplan._objects import Pod, dig


class Rollout(NamedTuple):
    workload: Workload
    old: list[Pod]
    new: list[Pod]
    surge: int
    unavailable: int


def rollouts(controllers: Controllers) -> Iterator[Rollout]:
    """Of Deployments only: the other controllers delete a pod before they replace it."""
    removed, old = controllers.removed, defaultdict(list)
    for pod in controllers.inventory.pods.values() if removed else ():
        if (
            pod.uid in removed
            and pod.node_name
            and (workload := controllers.ownership.workload_of(pod))
        ):
            old[workload].append(pod)
    for workload, pods in old.items():
        new = [pod for pod in workload.pods if not pod.terminating]
        strategy = dig(workload.document, "spec", "strategy")
        if workload.kind is not DEPLOYMENT or dig(strategy, "type") == "Recreate":
            continue
        if new and not any(pod.node_name for pod in new):  # or else it is only scaled down
            given = {"maxSurge": "25%", "maxUnavailable": "25%"}
            if isinstance(written := dig(strategy, "rollingUpdate"), dict):
                given |= written
            with error_context(workload.manifest, "spec.strategy.rollingUpdate."):
                surge = scaled(given["maxSurge"], len(new), "maxSurge", round_up=True, most=10**9)
                unavailable = scaled(
                    given["maxUnavailable"], len(new), "maxUnavailable", round_up=False
                )
            yield Rollout(workload, pods, new, surge, unavailable or int(not surge))
