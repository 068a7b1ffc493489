"""Scheduler profiles: which plugins run, in what order, with what weights and arguments."""

from __future__ import annotations

from tools.parity.casefile import Json

from . import affinity
from .nodes import preferences
from .resources import DISK, FPGA, GPU
from .spread import HARD, SOFT
from .world import HOST, PREFERRED, RACK, REQUIRED, ZONE, World, node_selector

FIT, BALANCE = "NodeResourcesFit", "NodeResourcesBalancedAllocation"
BOTH = ["TaintToleration", "NodeAffinity", FIT, "PodTopologySpread", "InterPodAffinity"]
FILTERS = [*BOTH, "NodeUnschedulable", "NodePorts"]
SCORERS = [*BOTH, BALANCE, "ImageLocality"]
VOLUMES = ["VolumeRestrictions", "NodeVolumeLimits", "VolumeBinding", "VolumeZone"]
SHAPES = [
    [(0, 0), (100, 10)],
    [(0, 10), (100, 0)],
    [(0, 0), (33, 10), (100, 1)],
    [(10, 9), (47, 2), (80, 7)],
    [(0, 7), (30, 0), (60, 0), (90, 10)],
]


def cluster(world: World, share: float) -> None:
    # hardPodAffinityWeight shows only where required and preferred terms both attract a probe.
    for pod in world.portion(world.residents, 0.15 * share):
        affinity.require(world, pod, "podAffinity", affinity.ANY_KEY)
    for pod in world.portion(world.residents, 0.1 * share):
        affinity.prefer(world, pod)
    names = ["default-scheduler", "packer", "batch"][: world.pick(1, 2, 3, 3)]
    world.config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [
            {"schedulerName": name, "plugins": _plugins(world), "pluginConfig": _arguments(world)}
            for name in names
        ],
    }


def probe(world: World, pod: Json) -> None:
    assert world.config
    profiles = world.config["profiles"]
    profile = profiles[world.deal(*range(len(profiles)))]
    pod["spec"]["schedulerName"] = profile["schedulerName"]
    fit = next(entry["args"] for entry in profile["pluginConfig"] if entry["name"] == FIT)
    if ("ignoredResources" in fit or "ignoredResourceGroups" in fit) and world.chance(0.5):
        resources = pod["spec"]["containers"][0].setdefault("resources", {})
        resources.setdefault("limits", {})[world.pick(GPU, FPGA)] = "2"


def _named(names: list[str]) -> list[Json]:
    return [{"name": name} for name in names]


def _weighted(world: World, names: list[str]) -> list[Json]:
    """Plugin entries; some leave the weight out, which is not the same as the default weight."""
    return [
        entry | ({"weight": world.pick(1, 2, 4, 5, 10)} if world.chance(0.75) else {})
        for entry in _named(names)
    ]


def _plugins(world: World) -> Json:
    def weights() -> Json:
        return {"enabled": _weighted(world, world.some(SCORERS, 2, 4))}

    everything = _named(["*"])
    match world.deal("stock", "weights", "both", "disable", "points", "only", "reorder", "own"):
        case "weights":
            return {world.pick("multiPoint", "score"): weights()}
        case "both":
            return {"multiPoint": weights(), "score": weights()}
        case "disable":
            names = world.some([*FILTERS, BALANCE, "DynamicResources", "DefaultPreemption"], 2, 4)
            back = _weighted(world, names[: world.pick(0, 1)])
            return {"multiPoint": {"disabled": _named(names), "enabled": back}}
        case "points":
            return {
                "filter": {"disabled": _named(world.some([*FILTERS, FIT], 1, 2))},
                "score": {"disabled": _named(world.some(SCORERS, 1, 3))},
                "postFilter": {"disabled": _named([world.pick("*", "DynamicResources")])},
            }
        case "only":
            return {"score": {"disabled": everything} | weights()}
        case "reorder":
            first = {"enabled": _named(world.some(FILTERS, 3, 6))}
            return {"filter": first | world.pick({}, {}, {"disabled": everything})}
        case "own":
            names = [*world.some([*FILTERS, BALANCE, "ImageLocality"], 6, 9), *VOLUMES]
            names += ["PrioritySort", "DefaultBinder", "DefaultPreemption"]
            return {"multiPoint": {"disabled": everything, "enabled": _weighted(world, names)}}
    return {}


def _arguments(world: World) -> list[Json]:
    arguments = {FIT: _fit(world)}
    if world.chance(0.4):
        arguments[BALANCE] = {"resources": _named(["cpu", *_resources(world, ["memory"])])}
    if world.chance(0.4):
        added: Json = {PREFERRED: preferences(world)} if world.chance(0.7) else {}
        if not added or world.chance(0.4):
            added[REQUIRED] = node_selector(ZONE, *world.zones[1:])
        arguments["NodeAffinity"] = {"addedAffinity": added}
    if world.chance(0.5):
        arguments["InterPodAffinity"] = {
            "hardPodAffinityWeight": world.pick(0, 7, 50, 100),
            "ignorePreferredTermsOfExistingPods": world.chance(0.3),
        }
    if world.chance(0.5):
        constraints = [
            {"topologyKey": key, "maxSkew": world.pick(1, 2, 4), "whenUnsatisfiable": action}
            for key, action in world.some(
                [(ZONE, HARD), (ZONE, SOFT), (HOST, SOFT), (RACK, SOFT)], 0, 3
            )
        ]
        arguments["PodTopologySpread"] = {
            "defaultingType": "List",
            "defaultConstraints": constraints,
        }
    return [{"name": name, "args": args} for name, args in arguments.items()]


def _resources(world: World, usual: list[str]) -> list[str]:
    return [*world.portion(usual, 0.9), *world.some([DISK, GPU, "hugepages-2Mi"], 1, 3)]


def _fit(world: World) -> Json:
    kind = world.deal("LeastAllocated", "MostAllocated", *["RequestedToCapacityRatio"] * 2)
    strategy: Json = {"type": kind}
    if world.chance(0.7):
        strategy["resources"] = _weighted(world, _resources(world, ["cpu", "memory"]))
    if kind == "RequestedToCapacityRatio":
        shape = [{"utilization": x, "score": y} for x, y in world.pick(*SHAPES)]
        strategy["requestedToCapacityRatio"] = {"shape": shape}
    args: Json = {"scoringStrategy": strategy}
    if world.chance(0.3):
        args["ignoredResources"] = world.some([GPU, FPGA, "hugepages-2Mi", "cpu"], 2, 3)
    if world.chance(0.25):
        args["ignoredResourceGroups"] = world.some(["example.com", "vendor.io"], 1, 2)
    return args
