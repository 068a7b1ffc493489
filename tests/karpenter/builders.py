"""Karpenter's objects, and three instance types that are sold in zones a, b and c."""

from bayplan._objects import ZONE
from bayplan.testing import node
from tests.questions.builders import dumped, thing

POOL, TYPE = "karpenter.sh/nodepool", "node.kubernetes.io/instance-type"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
KWOK = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
EC2 = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
NOT_READY = {"key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule"}


def rule(key, *values, operator="In", **more):
    return {"key": key, "operator": operator, "values": list(values), **more}


def _type(name, cpu, price):
    """Zone a is the cheapest. A node has 100m less than `cpu` to give."""
    offerings = [
        {
            "Price": price + extra,
            "Requirements": [rule(ZONE, zone), rule(CAPACITY_TYPE, "on-demand")],
        }
        for zone, extra in (("a", 0), ("b", 0.125), ("c", 0.25))
    ]
    resources = {"cpu": cpu, "memory": f"{4 * cpu}Gi"}
    return {"name": name, "architecture": "amd64", "resources": resources, "offerings": offerings}


TYPES = [_type("small", 2, 1), _type("medium", 4, 2), _type("large", 8, 4)]


def node_pool(name="general", *requirements, labels=None, spec=None, **template):
    own = {"nodeClassRef": KWOK, "requirements": list(requirements), **template}
    template = {"metadata": {"labels": labels or {}}, "spec": own}
    return thing("karpenter.sh/v1", "NodePool", name, spec={"template": template, **(spec or {})})


def limited(**limits):
    return node_pool(spec={"limits": limits})


def node_class(zones=(), **spec):
    status = {"subnets": [{"id": "subnet-1", "zone": zone} for zone in zones]}
    return thing("karpenter.k8s.aws/v1", "EC2NodeClass", "default", spec=spec, status=status)


def member(name, zone="a", **fields):
    """A dumped node of pool general, of the type medium."""
    return dumped(node(name, zone=zone, labels={POOL: "general", TYPE: "medium"}, **fields))


def node_claim(name, node_name=None, zone="a"):
    size = {"cpu": 4, "memory": "16Gi", "pods": 110}
    status = {"capacity": size, "allocatable": size, "nodeName": node_name}
    claim = thing("karpenter.sh/v1", "NodeClaim", name, spec={"startupTaints": [NOT_READY]})
    return dumped(claim | {"status": status}, labels={POOL: "general", TYPE: "medium", ZONE: zone})


def launched(reply, *keys):
    """Each node's instance type, or those keys of it."""
    nodes = reply.json["launched"]
    return sorted(tuple(map(each.get, keys)) if keys else each["instanceType"] for each in nodes)


def why_pending(reply):
    (message,) = {pod["message"] for pod in reply.json["pods"] if not pod["node"]}
    return message
