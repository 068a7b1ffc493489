"""The story of a seed. Its parts are drawn independently, with no regard to how it will end."""

from __future__ import annotations

import copy

from tools.apiclient import Json
from tools.stories import policies
from tools.stories.story import DRIVER, HOSTNAME, Dice, Story, manifest
from tools.stories.workloads import PRIORITIES, Workloads, cpu_of, pod_spec

_KINDS = {"Deployment": 5, "StatefulSet": 3, "Job": 1.3}


def generate(seed: int, size: int = 1, fill: float = 1) -> Story:
    """`size` multiplies the nodes and workloads, and `fill` how full the nodes are."""
    story, dice = Story(seed), Dice(seed)
    _add_nodes(story, dice, size)
    _add_classes(story)
    workloads = Workloads(story, dice)
    verb = dice.weighted(drain=4, release=4.2, scale=1.8)
    kinds = {
        "drain": _KINDS | {"Job": 2},
        "release": _KINDS | {"Job": 0.2, "DaemonSet": 1.8},
        "scale": _KINDS | {"Job": 0},
    }[verb]
    # The action is about the subject, and so are most of the policies.
    story.workloads += workloads.new(dice.weighted(**kinds), story.name("shop"))
    subject = story.workloads[-1]
    _add_bystanders(story, dice, workloads, size, fill)
    _add_history(story, dice, subject)
    name = subject["metadata"]["name"]
    if verb == "drain":
        extent = dice.weighted(node=7, pair=2, zone=1)
        story.action = {"drain": {"workload": name, "place": dice.randrange(60), "extent": extent}}
    elif verb == "release":
        story.action = {"release": _release(story, dice, workloads, subject)}
    else:
        replicas = subject["spec"]["replicas"] + dice.choice((-1, 1, 1, 1, 2, 2, 3, 6))
        target = {"kind": subject["kind"].lower(), **subject["metadata"]}
        story.action = {"scale": target | {"replicas": replicas}}
    _add_storage(story, dice)
    return story


def _add_nodes(story: Story, dice: Dice, size: int) -> None:
    zones = ["a", "b", "c"][: dice.choice((1, 2, 3, 3))]
    counts = {"general": size * dice.randint(3, 6), "extra": dice.choice((0, 0, 1, 2))}
    for name, count in counts.items():
        cpu = dice.choice((2, 2, 3, 4))
        spec = {
            "count": count,
            "zones": zones,
            "labels": story.node_selector,
            "capacity": {"cpu": cpu, "memory": f"{cpu * dice.choice((2, 4))}Gi"},
        }
        if dice.chance(0.1):
            spec["capacity"]["pods"] = 5
        if name == "extra" and dice.chance(0.7):
            spec["taints"] = [{"key": "dedicated", "effect": "NoSchedule"}]
        if count:
            story.pools.append(manifest("bayplan/v1", "NodePool", story.name(name), spec=spec))


def _add_classes(story: Story) -> None:
    story.setting += [manifest("v1", "Namespace", story.name(each)) for each in ("shop", "ops")]
    for name, value in PRIORITIES.items():
        policy = "Never" if name == "patient" else "PreemptLowerPriority"
        fields = {"value": value, "preemptionPolicy": policy}
        story.setting.append(
            manifest("scheduling.k8s.io/v1", "PriorityClass", story.name(name), **fields)
        )


def _add_storage(story: Story, dice: Dice) -> None:
    """Only what the story's claims use, as each object takes time to create."""
    storage, manifests = "storage.k8s.io/v1", str([story.workloads, story.action])
    has_zonal, has_local = (story.name(each) in manifests for each in ("zonal", "local"))
    for name, provisioner in (("zonal", DRIVER), ("local", "kubernetes.io/no-provisioner")):
        fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
        story.setting.append(manifest(storage, "StorageClass", story.name(name), **fields))
    attach_limit = dice.choice((1, 2, 25, 25, 25, 25))
    for node in story.nodes if has_zonal else ():
        driver = {"name": DRIVER, "nodeID": node, "allocatable": {"count": attach_limit}}
        story.setting.append(manifest(storage, "CSINode", node, spec={"drivers": [driver]}))
    for node in dice.sample(story.nodes, 3) if has_local else ():
        here = {"key": HOSTNAME, "operator": "In", "values": [node]}
        spec = {
            "storageClassName": story.name("local"),
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": "/mnt/disk"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        story.setting.append(manifest("v1", "PersistentVolume", f"{node}-disk", spec=spec))


def _add_bystanders(story: Story, dice: Dice, workloads: Workloads, size: int, fill: float) -> None:
    def namespace() -> str:
        return story.name(dice.weighted(shop=1, ops=1))

    general = story.pools[0]["spec"]
    wanted = fill * dice.uniform(0.45, 0.95) * general["count"] * general["capacity"]["cpu"] * 1000
    if dice.chance(0.4):
        story.workloads[:0] = workloads.new("DaemonSet", namespace())
    for _ in range(4 * size):
        new = workloads.new(dice.weighted(**_KINDS), namespace())
        if sum(map(_cpu_of_all, [*_with_pods(story), new[-1]])) <= wanted:
            story.workloads += new
    if dice.chance(0.15):
        story.workloads += workloads.new("Pod", namespace())
    if dice.chance(0.15):
        story.workloads.append(workloads.finished_job(story.name("shop")))


def _add_history(story: Story, dice: Dice, subject: Json) -> None:
    """What happened between the pods' arrival and the action."""
    everything = _with_pods(story)
    for each in everything:
        name, is_subject = each["metadata"]["name"], each is subject
        if each["kind"] != "DaemonSet" and dice.chance(0.5 if is_subject else 0.15):
            story.later.append(policies.budget(dice, each, name))
        if dice.chance(0.2 if is_subject else 0.05):
            story.unready += [(name, dice.randrange(60)) for _ in range(dice.choice((1, 1, 2)))]
        if _holds_pods_back(each) and dice.chance(0.4):
            story.later.append(_half_released(dice, each))
    if dice.chance(0.1):
        story.later.append(policies.budget(dice, subject, "tier", label="tier"))
    for name in ("compute", "objects"):
        if dice.chance(0.17):
            story.quotas.append(policies.quota(dice, story, subject, name))
    if dice.chance(0.15):
        story.later.append(policies.limit_range(dice, subject))
    if dice.chance(0.17):
        story.later.append(policies.pod_security(dice, story.name("shop")))
    if dice.chance(0.1):
        name = pod_spec(dice.choice(everything)).get("priorityClassName", story.name("low"))
        story.deleted.append(manifest("scheduling.k8s.io/v1", "PriorityClass", name))
    if dice.chance(0.12):
        taint = {"key": "retiring", "effect": "NoSchedule"}
        spec = dice.choice(({"unschedulable": True}, {"taints": [taint]}))
        story.later.append(manifest("v1", "Node", dice.choice(story.nodes), spec=spec))


def _holds_pods_back(workload: Json) -> bool:
    """Whether a new template leaves some pods as they are."""
    strategy = workload["spec"].get("updateStrategy", {})
    partition = strategy.get("rollingUpdate", {}).get("partition")
    return strategy.get("type") == "OnDelete" or bool(partition)


def _half_released(dice: Dice, workload: Json) -> Json:
    workload = copy.deepcopy(workload)
    size = {"cpu": f"{dice.choice((250, 1000, 1750))}m", "memory": "512Mi"}
    resources = {"requests": size, "limits": size}
    pod_spec(workload)["containers"][0] |= {"image": "app:1.1", "resources": resources}
    return workload


def _release(story: Story, dice: Dice, workloads: Workloads, subject: Json) -> list[Json]:
    others = [each for each in story.workloads if each["apiVersion"] == "apps/v1"]
    others = [each for each in others if each is not subject]
    release = [workloads.changed(subject)] if dice.chance(0.85) else []
    if not release or dice.chance(0.15):
        kind = dice.weighted(**_KINDS, DaemonSet=1.5)
        release += workloads.new(kind, story.name("shop"))
    if others and dice.chance(0.35):
        other = dice.choice(others)
        release.append(workloads.changed(other) if dice.chance(0.6) else other)
    return release


def _with_pods(story: Story) -> list[Json]:
    return [each for each in story.workloads if each["kind"] != "PersistentVolumeClaim"]


def _cpu_of_all(workload: Json) -> int:
    spec = workload["spec"]
    return cpu_of(pod_spec(workload)) * spec.get("replicas", spec.get("parallelism", 3))
