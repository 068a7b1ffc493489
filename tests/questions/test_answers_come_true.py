"""bayplan answers first, and then kubectl, the controllers and kube-scheduler do the thing."""

from collections import Counter

from tests.questions import shop
from tests.questions.builders import copies_by_node
from tools.controlplane import wait_for


def test_a_drain_and_then_a_scale_up_end_as_foretold(plane, bayplan, monkeypatch, tmp_path):
    shop.build(plane)
    monkeypatch.setenv("KUBECONFIG", shop.kubeconfig(plane, tmp_path / "kubeconfig"))

    def settled(count):
        homes = shop.homes(plane, "web")
        return len(homes) == count and None not in homes and Counter(homes)

    assert bayplan("drain", "c").status == 0
    plane.kubectl("drain", "c", "--ignore-daemonsets", "--timeout=60s")
    before = wait_for(lambda: settled(3))
    assert before.keys() == {"a", "b"}

    room = bayplan("capacity", "deploy/web", "-o", "json").json
    assert room["copies"] == 1
    plane.kubectl("scale", "-n", "shop", "deploy/web", f"--replicas={3 + room['copies'] + 1}")
    assert wait_for(lambda: settled(5)) == before + Counter(copies_by_node(room)) + Counter([""])
