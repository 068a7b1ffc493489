from math import inf

from bayplan._questions.replay import loop
from tests.kubelet.builders import pod, pool, workload
from tests.worlds import unstarted


def replay(*objects, until=inf, plugins=(), seed=0):
    return loop.replay(unstarted(*objects, plugins=plugins, seed=seed, timed=True), until)


def told(outcome, *events):
    """Time, event, and the pod's name or else the node's."""
    return [
        (each.time, each.event, (each.pod or "").removeprefix("default/") or each.node)
        for each in outcome.events
        if each.event in events
    ]


def overgrowth(**pod_fields):
    """Two pods share the pool `tight`. One outgrows it, and only `roomy` can hold that one.

    The other has the lower priority, but stays within its request.
    """
    kubelet = {
        "evictionSoft": {"memory.available": "1Gi"},
        "evictionSoftGracePeriod": {"memory.available": "5s"},
        "evictionPressureTransitionPeriod": "5s",
    }
    tight = {"matchExpressions": [{"key": "bayplan/pool", "operator": "In", "values": ["tight"]}]}
    preferred = [{"weight": 100, "preference": tight}]
    liking = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    pod_fields |= {"affinity": liking, "cpu": "100m"}
    growing = pod("growing", "0s=1Gi, 1s=3Gi", memory="1Gi", **pod_fields)
    steady = pod("steady", memory="512Mi", priority_class_name="low", **pod_fields)
    low = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": -10}
    return [
        pool("tight", capacity={"cpu": 4, "memory": "4Gi"}, kubelet=kubelet),
        pool("roomy", capacity={"cpu": 4, "memory": "16Gi"}, kubelet={}),
        low | {"metadata": {"name": "low"}},
        workload("Deployment", growing),
        workload("Deployment", steady),
    ]
