from bayplan import Plugin, Wait, testing

LABEL = "scheduling.x-k8s.io/pod-group"
USUAL = {
    "multiPoint": {"enabled": [{"name": "Coscheduling"}]},
    "queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]},
}


class Gatekeeper(Plugin):
    """Holds pods with the label `held` at Permit, and allows them after that many seconds."""

    def permit(self, cycle, node):
        if not (seconds := cycle.pod.labels.get("held")):
            return None
        self.handle.after(int(seconds), self._allow)
        return Wait(900)

    def _allow(self):
        for each in self.handle.waiting():
            each.allow(self.name)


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
