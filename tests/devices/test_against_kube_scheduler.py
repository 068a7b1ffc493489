"""The answers that the other tests expect are kube-scheduler's own."""

import pytest

from tests.devices import edges, expressions
from tests.devices.builders import ask, asking, device_class, gpus
from tests.live.builders import node
from tools.parity.record import record, recording_plane


@pytest.fixture(scope="module")
def ask_upstream(kubernetes_binaries):
    """Each pod's message, which is empty if it fits, and the faults."""

    def messages(objects):
        faults = []
        decisions = record(plane, objects, None, faults.append)["decisions"]
        by_name = {fault.partition(":")[0].partition("/")[2]: fault for fault in faults}
        assert all("scheduler error" in fault for fault in faults)
        return {each["name"]: each["message"] for each in decisions}, by_name

    with recording_plane() as plane:
        yield messages


def test_expressions(ask_upstream):
    true = [*expressions.TRUE, *expressions.REFUSED_THOUGH_TRUE, *expressions.FALSE_THOUGH_TRUE]
    failing = [*expressions.FAILING, *expressions.FALSE_THOUGH_FAILING]
    every = [*true, *expressions.FALSE, *failing]
    probes = [each for i, text in enumerate(every) for each in asking(f"p{i}", ask(1, text))]
    cluster = [node("a"), device_class(), gpus("a", [expressions.DEVICE])]
    messages, faults = ask_upstream(cluster + probes)
    assert [e for i, e in enumerate(every) if messages.get(f"p{i}") == ""] == true
    assert [e for i, e in enumerate(every) if f"p{i}" in faults] == failing


def test_edges(ask_upstream):
    messages, faults = ask_upstream(edges.objects(edges.DECIDED | edges.FAULTY))
    for name, (_, _, text) in edges.DECIDED.items():
        assert text in messages[name] if text else not messages[name], name
    for name, (_, _, text) in edges.FAULTY.items():
        assert text in faults[name], name
