from collections import Counter

from bayplan import Plugin, Wait, testing

LABEL = "scheduling.x-k8s.io/pod-group"
REQUIRED = "kueue.x-k8s.io/podset-required-topology"
PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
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


def racks(*sizes, gpu=1):
    """Nodes `r0-0`, `r0-1` and so on. Two racks make a block."""
    return [
        each
        for i, size in enumerate(sizes)
        for each in testing.nodes(
            size, f"r{i}", cpu=64, gpu=gpu, labels={"rack": f"r{i}", "block": f"b{i // 2}"}
        )
    ]


def gang(name, size, least=None, **fields):
    made = group(name, least or size)
    made["metadata"]["namespace"] = fields.get("namespace", "default")
    return [made, *members(name, size, **fields)]


def running(name, homes, least=None, **fields):
    """A gang with a member on each of these nodes."""
    made, *pods = gang(name, len(homes), least, **fields)
    for each, home in zip(pods, homes, strict=True):
        each["spec"]["nodeName"] = home
    return [made, *pods]


def affinity(kind, key, **labels):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def together(name, key="rack"):
    return affinity("podAffinity", key, **{LABEL: name})


def cluster(*objects, plugins=(), seed=0, **args):
    config = testing.profile({"Coscheduling": args}, plugins=USUAL)
    return testing.Sandbox(*objects, config=config, plugins=plugins, seed=seed)


def bound(sim):
    """How many pods have a node, by the first part of their names."""
    return Counter(name.split("-")[0] for name, home in sim.where().items() if home)


def racks_of(sim, name):
    homes = (home for pod, home in sim.where().items() if home and pod.startswith(f"{name}-"))
    return Counter(home.split("-")[0] for home in homes)


def victims(result):
    return sorted(name.removeprefix("default/") for name in result.preempted)


def attempts(sim):
    """The names of the pods whose turn it is now. They must come to an end."""
    names = [each.name for each, _ in zip(iter(sim.step, None), range(2000), strict=False)]
    assert len(names) < 2000
    return names
