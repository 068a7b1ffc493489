"""One extender, unchanged, under the real kube-scheduler and under bayplan."""

import pytest

from tests.extenders.service import Service, keeping, names
from tests.live.builders import node, pod, priority_class
from tests.live.running import Running, condition, configuration, node_of, refused
from tools.controlplane import binary
from tools.waiting import wait_for

NOT_HELPFUL = "Preemption is not helpful for scheduling"


@pytest.fixture(params=["kube-scheduler", "bayplan"])
def start(request, plane, launch):
    if request.param == "bayplan":
        return launch
    kubeconfig = plane.kubeconfig("scheduler")
    return lambda **fields: Running(
        plane, [binary("kube-scheduler")], configuration(kubeconfig, **fields)
    )


class Licences:
    """What it does with a pod depends on the pod's hostname, which no scheduler reads."""

    def __init__(self, plane):
        self.plane = plane

    def filter(self, request):
        match request["Pod"]["spec"]["hostname"]:
            case "refused":  # and "c" is dropped without a word
                reasons = {"failedNodes": {"a": "no seat", "b": "x"}}
                return keeping(
                    request, [], **reasons, FailedAndUnresolvableNodes={"b": "no licence"}
                )
            case "broken":
                return {"Error": "the licence server is down"}
        return keeping(request, "ab")

    def prioritize(self, request):
        return [{"host": name, "score": 10 * (name == "b")} for name in names(request)]

    def preempt(self, request):
        if whole := request["NodeNameToVictims"]:
            pods = [{"UID": each["metadata"]["uid"]} for each in whole["a"]["Pods"]]
        else:
            pods = request["NodeNameToMetaVictims"]["a"]["Pods"]
        return {"NodeNameToMetaVictims": {"a": {"Pods": pods}}}

    def bind(self, request):
        if request["PodName"] == "unbindable":
            return {"Error": "no seat after all"}
        meta = {"name": request["PodName"], "uid": request["PodUID"], "annotations": {"by": "me"}}
        path = f"/api/v1/namespaces/{request['PodNamespace']}/pods/{request['PodName']}/binding"
        self.plane.call("POST", path, {"metadata": meta, "target": {"name": request["Node"]}})
        return {}


@pytest.mark.parametrize("by_name", [False, True])
def test_every_verb(plane, start, by_name):
    def create(name, **fields):
        return plane.apply(pod(name, hostname=name, **fields))[0]

    plane.apply([node("a", providerID="x://a"), node("b"), node("c"), priority_class("high", 9)])
    plane.apply(
        [pod(f"on-{name}", cpu, nodeName=name) for name, cpu in zip("abc", (1, 2, 1), strict=True)]
    )
    verbs = {v: getattr(Licences(plane), v) for v in ("filter", "prioritize", "preempt", "bind")}
    with Service(**verbs) as service:
        start(extenders=[service.config(nodeCacheCapable=by_name, weight=5)])

        create("placed")
        assert node_of(plane, "placed") == "b", "the fullest node, which only the extender likes"
        assert plane.get("Pod", "placed")["metadata"]["annotations"] == {"by": "me"}
        request = service.asked("filter")[0]
        assert (set(request), sorted(names(request))) == (
            {"Pod", "Nodes", "NodeNames"},
            list("abc"),
        )
        if not by_name:
            assert {"providerID": "x://a"} in [each["spec"] for each in request["Nodes"]["items"]]

        made = create("refused")
        assert refused(plane, "refused")["message"] == (
            "0/3 nodes are available: 1 no licence, 1 no seat. no new claims to deallocate, "
            "preemption: 0/3 nodes are available: 1 No preemption victims found for incoming pod, "
            f"2 {NOT_HELPFUL}."
        )
        plane.delete(made)
        for name, message in [
            ("broken", "the licence server is down"),
            ("unbindable", "no seat after all"),
        ]:
            made = create(name)
            assert refused(plane, name, "SchedulerError")["message"] == message
            plane.delete(made)

        create("urgent", cpu=4, priorityClassName="high")
        wait_for(lambda: condition(plane, "on-a", "DisruptionTarget"))
        plane.delete(plane.get("Pod", "on-a"))
        assert node_of(plane, "urgent") == "a"
        assert names(service.asked("filter")[-1]) == ["a"], "the nominated node is tried alone"


def test_an_ignorable_binder_that_fails_leaves_binding_to_the_scheduler(plane, start):
    plane.apply([node("a"), pod("p")])
    with Service(bind=500) as service:
        start(extenders=[service.config(ignorable=True)])
        assert node_of(plane, "p") == "a"
        assert [request["Node"] for request in service.asked("bind")] == ["a"]


def test_a_bind_that_is_claimed_but_never_made_is_tried_again(plane, launch):
    plane.apply([node("a"), pod("p", cpu=4)])
    with Service(bind={}) as service:
        scheduler = launch(extenders=[service.config()], scale=0.15)
        wait_for(lambda: service.asked("bind"))
        service.verbs["bind"] = Licences(plane).bind
        assert node_of(plane, "p") == "a"
        scheduler.assert_sound()
