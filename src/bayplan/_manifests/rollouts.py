"""The rolling updates that loading has skipped to the end of."""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil, floor
from typing import NamedTuple

from bayplan._manifests.catalog import DEPLOYMENT
from bayplan._manifests.input import Input
from bayplan._manifests.manifest import blame, dig
from bayplan._manifests.workload import Workload
from bayplan._objects import Pod


class Rollout(NamedTuple):
    workload: Workload
    old: list[Pod]
    new: list[Pod]
    surge: int
    unavailable: int


def rollouts(loaded: Input) -> Iterator[Rollout]:
    """Of Deployments only: the other controllers delete a pod before they replace it."""
    removed, old = loaded._controllers.removed, defaultdict(list)
    for pod in loaded._inventory.pods.values() if removed else ():
        if pod.uid in removed and pod.node_name and (workload := loaded.workload_of(pod)):
            old[workload].append(pod)
    for workload, pods in old.items():
        new = [pod for pod in workload.pods if not pod.terminating]
        strategy = dig(workload.document, "spec", "strategy")
        if workload.kind is not DEPLOYMENT or dig(strategy, "type") == "Recreate":
            continue
        if new and not any(pod.node_name for pod in new):  # or else it is only scaled down
            with blame(workload.manifest, "spec.strategy.rollingUpdate."):
                surge = ceil(_pods(strategy, "maxSurge", len(new)))
                unavailable = floor(_pods(strategy, "maxUnavailable", len(new)))
            yield Rollout(workload, pods, new, surge, unavailable or int(not surge))


def _pods(strategy: object, field: str, replicas: int) -> float:
    given = dig(strategy, "rollingUpdate", field)
    text = "25%" if given is None else str(given)
    if not text.removesuffix("%").isdecimal() or len(text) > 10:
        raise ValueError(f"{field}: {given!r} is neither a count nor a percentage such as 25%")
    return int(text[:-1]) * replicas / 100 if text.endswith("%") else int(text)
