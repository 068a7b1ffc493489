from bayplan import testing

LABEL = "scheduling.x-k8s.io/pod-group"
USUAL = {
    "multiPoint": {"enabled": [{"name": "Coscheduling"}]},
    "queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]},
}


def group(name, least, **spec):
    return {
        "apiVersion": "scheduling.x-k8s.io/v1alpha1",
        "kind": "PodGroup",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"minMember": least, **spec},
    }


def members(name, count, prefix=None, labels=None, **fields):
    labels = {LABEL: name, **(labels or {})}
    return testing.pods(count, prefix or name, labels=labels, **{"gpu": 1} | fields)


def alternately(*gangs):
    return [pod for turn in zip(*gangs, strict=True) for pod in turn]
