from bayplan import testing
from bayplan._kubelet import Kubelet, PodScript
from bayplan._manifests.nodepool import NodePool
from bayplan._objects import NODE, POD
from bayplan._release import Release
from tests.manifests.builders import load

MI, GI = 2**20, 2**30


def pool(name="general", annotations=None, **spec):
    spec.setdefault("capacity", {"cpu": 4, "memory": "8Gi", "ephemeral-storage": "100Gi"})
    metadata = {"name": name, "annotations": scripted(annotations or {})}
    return {"apiVersion": "bayplan/v1", "kind": "NodePool", "metadata": metadata, "spec": spec}


def scripted(script):
    return {f"bayplan/{key}": value for key, value in script.items()}


def pod(name, usage=None, script=None, limits=None, image=None, **fields):
    """`usage` is that of memory."""
    script = (script or {}) | ({"usage.memory": usage} if usage else {})
    document = testing.pod(name, annotations=scripted(script), **fields)
    if image:
        document["spec"]["containers"][0]["image"] = image
    if limits:
        document["spec"]["containers"][0].setdefault("resources", {})["limits"] = limits
    return document


def workload(kind, template, **spec):
    name = template["metadata"]["name"]
    metadata = {"labels": {"app": name}, "annotations": template["metadata"].get("annotations", {})}
    spec["template"] = {"metadata": metadata, "spec": template["spec"]}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": name}}
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def allocatable(**spec):
    return dict(load([pool(**spec)]).objects[NODE][0].allocatable)


class Bench:
    """One kubelet, from time 0."""

    def __init__(self, *pods, release="1.34", **spec):
        made = NodePool.of(pool(**spec))
        self.node = NODE.convert(made.documents(0)[0])
        self.kubelet = Kubelet(made.machine, 0, Release(release))
        self.heard = []
        for each in pods:
            self.start(each)

    def start(self, document):
        made = POD.convert(document)
        self.kubelet.start(made, PodScript.of(made))

    def rejection(self, document):
        return self.kubelet.admit(POD.convert(document), self.node)[0]

    def preempted_for(self, document):
        rejection, events = self.kubelet.admit(POD.convert(document), self.node)
        assert rejection is None
        return [each.run.pod.name for each in events]

    def until(self, time):
        """Time, what happened, and to which pod or condition."""
        news = [each for each in self.kubelet.advance(time) if each.what != "reclaiming"]
        self.heard += news
        return [(n.at, n.what, n.run.pod.name if n.run else n.reason) for n in news]

    def evicted(self, time):
        return [name for _, what, name in self.until(time) if what == "evicted"]
