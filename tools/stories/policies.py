"""Random budgets and admission rules. They come after the pods, which therefore may break them."""

from __future__ import annotations

from tools.apiclient import Json
from tools.stories.story import Dice, Story, manifest
from tools.stories.workloads import PRIORITIES, cpu_of, pod_spec


def budget(dice: Dice, workload: Json, name: str, label: str = "app") -> Json:
    labels = workload["spec"].get("template", workload)["metadata"]["labels"]
    replicas = workload["spec"].get("replicas") or workload["spec"].get("parallelism", 1)
    spec: Json = {"selector": {"matchLabels": {label: labels[label]}}}
    if dice.chance(0.5):
        spec["maxUnavailable"] = dice.choice((1, 1, 1, 1, 2, "25%", "50%", 0))
    else:
        spec["minAvailable"] = dice.choice((1, 1, replicas - 1, replicas - 1, "50%", "80%"))
    if dice.chance(0.35):
        spec["unhealthyPodEvictionPolicy"] = dice.weighted(AlwaysAllow=3, IfHealthyBudget=1)
    namespace = workload["metadata"]["namespace"]
    return manifest("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec)


def quota(dice: Dice, story: Story, workload: Json, name: str) -> Json:
    """With room for a few more of the workload's pods, for none, or for fewer than there are."""
    pod_size = {"cpu": cpu_of(pod_spec(workload)) or 250, "memory": 1024, "storage": 1024}
    of_pods = ["cpu", "requests.cpu", "requests.memory", "memory", "limits.cpu", "limits.memory"]
    of_pods += ["pods", "pods"]
    of_others = ["count/pods", "count/pods", "persistentvolumeclaims", "requests.storage"]
    of_others += ["count/deployments.apps", "count/replicasets.apps"]
    spec: Json = {}
    scope = dice.weighted(none=7, NotBestEffort=1, NotTerminating=1, Terminating=0.5, priority=1)
    if scope == "priority":
        classes = [story.name(each) for each in dice.sample(sorted(PRIORITIES), 2)]
        expression = {"scopeName": "PriorityClass", "operator": "In", "values": classes}
        spec["scopeSelector"] = {"matchExpressions": [expression]}
    elif scope != "none":
        spec["scopes"] = [scope]
    resources = dice.sample(of_pods + of_others * (scope == "none"), dice.randint(1, 3))
    spec["hard"] = {
        each: dice.choice((-1, 0, 0, 1, 1, 2, 3, 5, 8, 8)) * pod_size.get(each.split(".")[-1], 1)
        for each in resources
    }
    return manifest("v1", "ResourceQuota", name, workload["metadata"]["namespace"], spec=spec)


def limit_range(dice: Dice, workload: Json) -> Json:
    cpu = cpu_of(pod_spec(workload)) or 250
    ceiling = {"cpu": f"{int(cpu * dice.choice((0.8, 1, 2, 2, 4, 8)))}m"}
    limit = dice.choice([
        {"type": "Container", "max": ceiling},
        {"type": "Pod", "max": ceiling},
        {"type": "Container", "min": {"cpu": dice.choice(("50m", "100m", "300m"))}},
        {"type": "Container", "default": ceiling, "defaultRequest": {"cpu": f"{cpu // 2}m"}},
        {"type": "Container", "default": {"cpu": "2", "memory": "2Gi"}},
        {"type": "Container", "maxLimitRequestRatio": {"memory": dice.choice(("1.5", "2"))}},
    ])  # fmt: skip
    namespace = workload["metadata"]["namespace"]
    return manifest("v1", "LimitRange", "limits", namespace, spec={"limits": [limit]})


def pod_security(dice: Dice, namespace: str) -> Json:
    mode, level = dice.weighted(enforce=6, warn=1), dice.weighted(baseline=1, restricted=1)
    labelled = manifest("v1", "Namespace", namespace)
    labelled["metadata"]["labels"] = {f"pod-security.kubernetes.io/{mode}": level}
    return labelled
