"""Requests and limits in a pod's spec, and the API server's defaults for them."""

from collections import Counter

from bayplan._objects import Doc, dig, nanos
from bayplan._objects.quantity import NANO


def containers(spec: Doc) -> list[Doc]:
    return [*spec.get("initContainers", ()), *spec.get("containers", ())]


def sizes(holder: Doc, field: str) -> Counter[str]:
    """The `requests` or `limits` of a container or a pod's spec, in billionths."""
    given = dig(holder, "resources", field) or {}
    return Counter({name: nanos(quantity) for name, quantity in given.items()})


def containers_total(spec: Doc, field: str) -> dict[str, int]:
    """The most that the containers need at one time. Sidecars run beside all that start later."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        together = running + sizes(container, field)
        peak |= together
        if container.get("restartPolicy") == "Always":
            running = together
    for container in spec.get("containers", ()):
        running += sizes(container, field)
    total = peak | running
    return {name: total[name] for each in containers(spec) for name in sizes(each, field)}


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
            own.setdefault("limits", {}).setdefault(name, quantity(size))
    if own.get("limits"):
        summed = containers_total(spec, "requests")
        from_containers = {n: quantity(summed[n]) for n in ("cpu", "memory") if n in summed}
        own["requests"] = own["limits"] | from_containers | own.get("requests", {})


def quantity(size: int) -> str:
    """Billionths as an exact quantity."""
    for unit, suffix in ((NANO, ""), (NANO // 1000, "m")):
        if size % unit == 0:
            return f"{size // unit}{suffix}"
    return f"{size}n"
