"""Pod affinity and anti-affinity, on the probes and on the pods already running."""

from __future__ import annotations

from tools.parity.casefile import Json

from .world import (
    HOST,
    NAMESPACES,
    PREFERRED,
    RACK,
    REGION,
    REQUIRED,
    ZONE,
    World,
    expression,
    rules,
)

KINDS = ["podAffinity", "podAntiAffinity"]
SHUNNED = {"group": "shunned"}
ANY_KEY = [HOST, HOST, RACK, ZONE, ZONE, REGION]


def cluster(world: World, share: float) -> None:
    world.drop_topology_labels(share)
    for pod in world.portion(world.residents, 0.25 * share):
        prefer(world, pod)
    for pod in world.portion(world.residents, 0.12 * share):
        require(world, pod, "podAffinity", ANY_KEY)
    for pod in world.portion(world.residents, 0.08 * share):
        require(world, pod, "podAntiAffinity", [HOST] * 5 + [RACK, RACK, ZONE])
    for pod in world.portion(world.residents, 0.3 * share):
        term = _term(world, pod, [RACK, ZONE, REGION]) | {"labelSelector": {"matchLabels": SHUNNED}}
        rules(pod, "podAntiAffinity").setdefault(REQUIRED, []).append(term)


def probe(world: World, pod: Json) -> None:
    match world.deal(
        *["near"] * 3, *["apart", "soft"] * 2, "both", "first", "first", "shunned", "plain"
    ):
        case "near":
            require(world, pod, "podAffinity", ANY_KEY)
        case "apart":
            require(world, pod, "podAntiAffinity", ANY_KEY)
        case "both":
            require(world, pod, "podAffinity", [ZONE, REGION])
            require(world, pod, "podAntiAffinity", [HOST, RACK])
        case "first":
            _first_of_its_kind(world, pod)
        case "shunned":
            pod["metadata"]["labels"] |= SHUNNED
        case "soft":
            prefer(world, pod)
        case "plain":
            return
    if world.chance(0.45):
        prefer(world, pod)


def _first_of_its_kind(world: World, pod: Json) -> None:
    """Affinity to a label that no running pod has: allowed only if the pod matches itself."""
    pod["metadata"]["labels"]["group"] = "new"
    term = {"labelSelector": {"matchLabels": {"group": "new"}}, "topologyKey": ZONE}
    if world.chance(0.25):
        term["namespaces"] = [world.pick(*NAMESPACES)]
    others = [_term(world, pod, ANY_KEY)] if world.chance(0.3) else []
    rules(pod, "podAffinity")[REQUIRED] = [term, *others]


def require(world: World, pod: Json, kind: str, keys: list[str]) -> None:
    rules(pod, kind)[REQUIRED] = [_term(world, pod, keys) for _ in range(world.pick(1, 1, 1, 2))]


def prefer(world: World, pod: Json) -> None:
    for kind in world.some(KINDS, 1, 2):
        rules(pod, kind)[PREFERRED] = [
            {"weight": world.rng.randint(1, 100), "podAffinityTerm": _term(world, pod, ANY_KEY)}
            for _ in range(world.pick(1, 1, 2, 3))
        ]


def _term(world: World, pod: Json, keys: list[str]) -> Json:
    term: Json = {"topologyKey": world.pick(*keys), "labelSelector": world.selector(pod)}
    if world.chance(0.06):
        term["labelSelector"] = world.pick({}, None)
    elif "matchExpressions" not in term["labelSelector"] and world.chance(0.3):
        term[world.pick("matchLabelKeys", "mismatchLabelKeys")] = ["version"]
    if world.chance(0.2):
        term["namespaces"] = world.some(list(NAMESPACES), 1, 2)
    if world.chance(0.25):
        term["namespaceSelector"] = world.pick(
            {},
            {"matchLabels": {"team": world.pick("red", "blue", "nobody")}},
            {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
            {"matchExpressions": [expression("team", world.pick("Exists", "DoesNotExist"))]},
            {"matchExpressions": [expression("env", "NotIn", "prod")]},
        )
    return term
