"""Terse objects for tests of dynamic resource allocation."""

import msgspec

from bayplan import Cycle
from bayplan._objects import RESOURCE_CLAIM
from bayplan._plugins.dynamic_resources.plugin import DynamicResources
from tests.live.builders import pod

API = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
FINALIZER = "resource.kubernetes.io/delete-protection"


def _object(kind, name, spec, **metadata):
    return {"apiVersion": API, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def _cel(expressions):
    return [{"cel": {"expression": text}} for text in expressions]


def device_class(name="gpu", *expressions, **spec):
    return _object("DeviceClass", name, {"selectors": _cel(expressions), **spec})


def device(name, capacity=None, **attributes):
    """A value's Python type gives its type, unless it is a dict such as {"version": "1.0.0"}."""
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {k: v if isinstance(v, dict) else {kinds[type(v)]: v} for k, v in attributes.items()}
    sizes = {key: {"value": value} for key, value in (capacity or {}).items()}
    return {"name": name, "attributes": typed, "capacity": sizes}


def gpus(node_name, devices, name=None, pool=None, generation=1, slices=1, driver=DRIVER, **reach):
    """A slice. `devices` may be a number of plain ones."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}") for index in range(devices)]
    spec = {
        "driver": driver,
        "pool": {"name": pool or node_name, "generation": generation, "resourceSliceCount": slices},
        "devices": devices,
    }
    return _object("ResourceSlice", name or node_name, spec | (reach or {"nodeName": node_name}))


def in_zone(zone):
    expression = {"key": "zone", "operator": "In", "values": [zone]}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}


def on_node(name):
    field = {"key": "metadata.name", "operator": "In", "values": [name]}
    return {"nodeSelectorTerms": [{"matchFields": [field]}]}


def ask(count=1, *expressions, of="gpu", **fields):
    amount = {"allocationMode": "All"} if count == "all" else {"count": count}
    return {"deviceClassName": of, "selectors": _cel(expressions), **amount, **fields}


def wanting(*asks, same=None, **fields):
    """Requests r0, r1... A list stands for firstAvailable, with options o0, o1..."""
    requests = [
        {"name": f"r{i}", "firstAvailable": [{"name": f"o{j}", **o} for j, o in enumerate(each)]}
        if isinstance(each, list)
        else {"name": f"r{i}", "exactly": each}
        for i, each in enumerate(asks or [ask()])
    ]
    constraints = [{"matchAttribute": f"{DRIVER}/{same}"}] if same else []
    return {"devices": {"requests": requests, "constraints": constraints, **fields}}


def claim(name, *asks, **fields):
    return _object("ResourceClaim", name, wanting(*asks, **fields), namespace="default")


def template(name, *asks, **fields):
    spec = {"spec": wanting(*asks, **fields)}
    return _object("ResourceClaimTemplate", name, spec, namespace="default")


def allocated(name, node_name, device_name="gpu-0", users=(), admin=False):
    """A claim that holds one device. Each user's uid is its name."""
    flags = {"adminAccess": True} if admin else {}
    result = {"request": "r0", "driver": DRIVER, "pool": node_name, "device": device_name, **flags}
    made = claim(name, ask(**flags))
    made["metadata"]["finalizers"] = [FINALIZER]
    made["status"] = {
        "allocation": {"devices": {"results": [result]}, "nodeSelector": on_node(node_name)},
        "reservedFor": [{"resource": "pods", "name": user, "uid": user} for user in users],
    }
    return made


def user(name, *claims, template=None, cpu="10m", **spec):
    entries = [{"name": f"c{i}", "resourceClaimName": each} for i, each in enumerate(claims)]
    entries += [{"name": "own", "resourceClaimTemplateName": template}] if template else []
    return pod(name, cpu, resourceClaims=entries, **spec)


def asking(name, *asks, **fields):
    """A claim, and a pod of the same name that uses it."""
    return [claim(name, *asks, **fields), user(name, name)]


def stored(box, name):
    """A claim as the simulation has it, or None."""
    found = box.plugin(DynamicResources).handle.api.find(RESOURCE_CLAIM, name, "default")
    return found and msgspec.json.decode(msgspec.json.encode(found))


def described(box, name):
    """What the plugin says about a pod on the first node."""
    plugin, cycle = box.plugin(DynamicResources), Cycle(box.pod(name), dry_run=True)
    assert plugin.pre_filter(cycle, box.nodes) is None
    [reject] = plugin.filter(cycle, box.nodes)
    return plugin.describe(cycle, box.nodes[0], reject.reason)


def _values(sizes):
    return {name: {"value": str(size)} for name, size in sizes.items()}


def partition(name, of="card", **counters):
    return device(name) | {"consumesCounters": [{"counterSet": of, "counters": _values(counters)}]}


def counters(pool, name="card", slices=2, reach=None, **sizes):
    """A slice that has only a counter set."""
    made = gpus(pool, [], name=f"{pool}-{name}", slices=slices, **(reach or {}))
    made["spec"]["sharedCounters"] = [{"name": name, "counters": _values(sizes)}]
    return made


def shareable(name, memory="8Gi", **policy):
    capacity = {"value": memory} | ({"requestPolicy": policy} if policy else {})
    return device(name) | {"allowMultipleAllocations": True, "capacity": {"memory": capacity}}


def share(memory, count=1, **fields):
    return ask(count, capacity={"requests": {"memory": memory}}, **fields)


def tainted(name, effect="NoSchedule"):
    return device(name) | {"taints": [{"key": "hot", "value": "very", "effect": effect}]}


def attachable(name):
    return device(name) | {
        "bindsToNode": True,
        "bindingConditions": ["Attached"],
        "bindingFailureConditions": ["Broken"],
    }


def taint_rule(name, **selector):
    spec = {"taint": {"key": "hot", "effect": "NoSchedule"}, "deviceSelector": selector}
    return _object("DeviceTaintRule", name, spec)
