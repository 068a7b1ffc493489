"""`explain` on what kubectl dumps, with the real kube-scheduler as the judge of its advice."""

import json
import re

from bayplan._cli import main
from bayplan.testing import node, pod
from tools.parity.kubescheduler import kube_scheduler
from tools.waiting import wait_for


def test_the_reasons_match_and_the_fixes_work(plane, tmp_path, capsys):
    def scheduled(name):
        def condition():
            conditions = plane.get("Pod", name)["status"].get("conditions", ())
            return next((each for each in conditions if each["type"] == "PodScheduled"), None)

        return wait_for(condition)

    plane.apply([node("full"), node("reserved", taints=["team=ml:NoSchedule"])])
    plane.apply([pod("tenant", cpu="2600m", node="full"), pod("stuck", cpu=2)])
    with kube_scheduler(plane, {}, "scheduler"):
        theirs = scheduled("stuck")["message"]
        dump = tmp_path / "dump.yaml"
        dump.write_text(plane.kubectl("get", "nodes,pods,namespaces", "-A", "-o", "yaml"))

        assert main(["explain", "-f", str(dump), "-o", "json"]) == 1
        (answer,) = json.loads(capsys.readouterr().out)["pods"]
        assert answer["message"] == theirs
        assert {n["name"]: [b["detail"] for b in n["blockers"]] for n in answer["nodes"]} == {
            "full": ["needs 2 cpu, 1.4 free of 4"],
            "reserved": ["has the taint team=ml:NoSchedule, which the pod does not tolerate"],
        }

        tolerate, lower = answer["fixes"][:2]
        key, value, effect = re.search(r"(\w+)=(\w+):(\w+)", tolerate["changes"][0]).groups()
        smaller = pod("smaller", cpu=lower["changes"][0].split()[-1])
        tolerant = pod(
            "tolerant", cpu=2, tolerations=[{"key": key, "value": value, "effect": effect}]
        )
        for changed, fix in ((smaller, lower), (tolerant, tolerate)):
            name = plane.create(changed)["metadata"]["name"]
            assert scheduled(name)["status"] == "True"
            assert plane.get("Pod", name)["spec"]["nodeName"] == fix["node"]
