import pytest

from bayplan.testing import node
from tests.questions.builders import running

BOTH = pytest.mark.parametrize("mode", ["consolidate", "consolidate --steer"])


def cluster(*loads, cpu=10):
    """A node for each list of sizes, and a workload for each pod."""
    nodes = [node(f"n{i}", cpu=cpu) for i in range(len(loads))]
    sizes = ((i, j, size) for i, load in enumerate(loads) for j, size in enumerate(load))
    return nodes + [running(f"p{i}x{j}-0", f"n{i}", cpu=size) for i, j, size in sizes]


def holds(answer):
    return {each["name"]: [hold["reason"] for hold in each["holds"]] for each in answer["staying"]}


def moves(answer):
    return [(each["name"], each["fromNode"], each["node"]) for each in answer["moves"]]
