"""A pod's spec as a document: its parts, its totals, and the faults that make it unreadable."""

from collections import Counter
from collections.abc import Iterator

from bayplan._objects import PREFERRED, REQUIRED, Doc, Fields, ObjectMeta, as_struct, dig, nanos
from bayplan._objects.meta import Int32
from bayplan._objects.pod import PodFields
from bayplan._objects.podspec import PodSpec, pod_affinity_terms
from bayplan._objects.quantity import canonical_nanos, in_nanos, is_extended, is_scalar
from bayplan._objects.storage import ClaimSpec
from bayplan._objects.taints import COMPARISONS, is_int64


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


class _Port(Fields, frozen=True):
    container_port: Int32 = 0


class _Container(Fields, frozen=True):
    ports: tuple[_Port, ...] = ()


class _ClaimTemplate(Fields, frozen=True):
    spec: ClaimSpec
    metadata: ObjectMeta = ObjectMeta()


class _Ephemeral(Fields, frozen=True):
    volume_claim_template: _ClaimTemplate


class _Volume(Fields, frozen=True):
    name: str
    ephemeral: _Ephemeral | None = None


class _Spec(Fields, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    host_network: bool = False
    runtime_class_name: str = ""


class _ReadByAdmission(Fields, frozen=True):
    spec: _Spec


class _LabelKeys(Fields, frozen=True):
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


def check_pod(document: Doc) -> None:
    """Raise a ValueError that names the field. Admission can then rely on every type."""
    spec = as_struct({"metadata": {}} | document, PodFields).spec
    if not spec.containers:
        raise ValueError("spec.containers: must be given")
    as_struct(document, _ReadByAdmission)
    for rule in selecting_rules(document["spec"]):
        try:
            as_struct(rule, _LabelKeys)
        except ValueError as error:
            raise ValueError(f"spec: {error}") from None
    _check_resources(spec)
    _check_tolerations(spec)
    _check_placement(spec)


def _check_resources(spec: PodSpec) -> None:
    groups = (("containers", spec.containers), ("initContainers", spec.init_containers))
    sized = [(f"spec.{n}[{i}]", c.resources) for n, group in groups for i, c in enumerate(group)]
    if spec.resources:
        sized.append(("spec", spec.resources))
    for path, resources in sized:
        requests = in_nanos(resources.requests, f"{path}.resources.requests")
        limits = in_nanos(resources.limits, f"{path}.resources.limits")
        for name, size in (limits | requests).items():
            field = f"{path}.resources.{'requests' if name in requests else 'limits'}.{name}"
            if name not in ("cpu", "memory", "ephemeral-storage") and not is_scalar(name):
                raise ValueError(
                    f"{field}: a resource is cpu, memory, ephemeral-storage, hugepages-SIZE, "
                    "or has a domain, as in nvidia.com/gpu"
                )
            if size > limits.get(name, size):
                raise ValueError(f"{field}: is above its limit of {resources.limits[name]}")
            if is_extended(name) and size % 10**9:
                raise ValueError(f"{field}: must be a whole number")
    in_nanos(spec.overhead, "spec.overhead")


def _check_tolerations(spec: PodSpec) -> None:
    for index, toleration in enumerate(spec.tolerations):
        path = f"spec.tolerations[{index}]"
        if toleration.operator not in ("", "Equal", "Exists", *COMPARISONS):
            raise ValueError(f"{path}.operator: must be Equal or Exists")
        if toleration.operator in COMPARISONS and not is_int64(toleration.value):
            raise ValueError(f"{path}.value: must be a whole number when operator is Gt or Lt")
        if toleration.operator == "Exists" and toleration.value:
            raise ValueError(f"{path}.value: may not be given when operator is Exists")
        if toleration.operator != "Exists" and not toleration.key:
            raise ValueError(f"{path}.operator: must be Exists when there is no key")


def _check_placement(spec: PodSpec) -> None:
    for index, constraint in enumerate(spec.topology_spread_constraints):
        path = f"spec.topologySpreadConstraints[{index}]"
        if constraint.max_skew < 1 or constraint.min_domains < 1:
            field = "maxSkew" if constraint.max_skew < 1 else "minDomains"
            raise ValueError(f"{path}.{field}: must be at least 1")
        if not constraint.topology_key:
            raise ValueError(f"{path}.topologyKey: must be given")
    if (affinity := spec.affinity) is None:
        return
    nodes, pods = affinity.node_affinity, (affinity.pod_affinity, affinity.pod_anti_affinity)
    if nodes.required is not None and not nodes.required.node_selector_terms:
        raise ValueError("spec.affinity.nodeAffinity: nodeSelectorTerms must have a term")
    weights = [t.weight for t in nodes.preferred] + [t.weight for p in pods for t in p.preferred]
    if not all(1 <= weight <= 100 for weight in weights):
        raise ValueError("spec.affinity: a weight must be from 1 to 100")
    if not all(term.topology_key for term in pod_affinity_terms(spec)):
        raise ValueError("spec.affinity: every term needs a topologyKey")
