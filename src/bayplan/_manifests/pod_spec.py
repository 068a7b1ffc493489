"""A pod's spec as a document: its parts, its totals, and the default requests."""

from collections import Counter
from collections.abc import Iterator

from bayplan._objects import PREFERRED, REQUIRED, Doc, dig, nanos
from bayplan._objects.demand import peak
from bayplan._objects.quantity import canonical_nanos


def containers(spec: Doc) -> list[Doc]:
    return [*spec.get("initContainers", ()), *spec.get("containers", ())]


def sizes(holder: Doc, field: str) -> Counter[str]:
    """The `requests` or `limits` of a container or a pod's spec, in billionths."""
    given = dig(holder, "resources", field) or {}
    return Counter({name: nanos(quantity) for name, quantity in given.items()})


def containers_total(spec: Doc, field: str) -> dict[str, int]:
    """The most `requests` or `limits` that the containers have at one time."""
    init = spec.get("initContainers", ())
    return peak(
        [(sizes(each, field), each.get("restartPolicy") == "Always") for each in init],
        [sizes(each, field) for each in spec.get("containers", ())],
    )


def pod_total(spec: Doc, field: str) -> dict[str, int]:
    return containers_total(spec, field) | sizes(spec, field)


def default_requests(spec: Doc) -> None:
    """A limit without a request is the request too."""
    for container in containers(spec):
        if limits := dig(container, "resources", "limits"):
            resources = container["resources"]
            resources["requests"] = limits | resources.get("requests", {})
    own = spec.get("resources", {})
    if not (own.get("limits") or own.get("requests")):
        return
    for name, size in containers_total(spec, "limits").items():
        if name.startswith("hugepages-") and name not in own.get("requests", {}):
            own.setdefault("limits", {}).setdefault(name, canonical_nanos(size))
    if own.get("limits"):
        summed = containers_total(spec, "requests")
        from_containers = {n: canonical_nanos(summed[n]) for n in ("cpu", "memory") if n in summed}
        own["requests"] = own["limits"] | from_containers | own.get("requests", {})


def selecting_rules(spec: Doc) -> Iterator[Doc]:
    """The affinity terms and spread constraints: all that selects other pods."""
    for side in ("podAffinity", "podAntiAffinity"):
        yield from dig(spec, "affinity", side, REQUIRED) or ()
        for weighted in dig(spec, "affinity", side, PREFERRED) or ():
            yield weighted["podAffinityTerm"]
    yield from spec.get("topologySpreadConstraints", ())
