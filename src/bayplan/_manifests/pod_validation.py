"""What the API server's validation refuses in a pod or template.

`check_pod` raises for what leaves a pod without meaning for scheduling, such as a quantity that is
none. `pod_faults` lists what is wrong with a pod that can still be placed. Each message leads with
its field.
"""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import TypeVar

from bayplan._manifests.pod_spec import containers_total, default_requests, selecting_rules, sizes
from bayplan._manifests.security_fields import SecurityContext
from bayplan._objects import Doc, Fields, Labels, ObjectMeta, as_struct, copied
from bayplan._objects.meta import Int32, check_label, is_subdomain
from bayplan._objects.pod import PodFields
from bayplan._objects.podspec import Container, PodSpec, Port, is_sidecar, pod_affinity_terms
from bayplan._objects.quantity import in_nanos, is_extended, is_scalar
from bayplan._objects.selectors import LabelSelector
from bayplan._objects.storage import VolumeClaimSpec
from bayplan._objects.taints import COMPARISONS, is_int64

T = TypeVar("T")

DNS_LABEL_RULE = "must be up to 63 of a-z, 0-9, and within them -"
_PORT_NAME = re.compile(r"(?=.{1,15}$)(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*")
_HANDLERS = ("exec", "httpGet", "tcpSocket", "grpc")
_MAX_ANNOTATION_BYTES = 256 * 1024


class _Variable(Fields, frozen=True):
    name: str = ""
    value: str = ""
    value_from: Doc | None = None


class _Mount(Fields, frozen=True):
    name: str = ""
    mount_path: str = ""
    sub_path: str = ""


class _Port(Port, frozen=True):
    name: str = ""
    container_port: int = 0


class _Container(Container, frozen=True):
    image_pull_policy: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    ports: tuple[_Port, ...] = ()
    volume_mounts: tuple[_Mount, ...] = ()
    liveness_probe: Doc | None = None
    readiness_probe: Doc | None = None
    startup_probe: Doc | None = None
    lifecycle: Doc | None = None
    security_context: SecurityContext = SecurityContext()


class _Spec(PodSpec, frozen=True):
    """Besides what scheduling reads, the fields that are checked, some only for their type."""

    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    dns_policy: str = ""
    service_account_name: str = ""
    security_context: SecurityContext = SecurityContext()


class _Metadata(Fields, frozen=True):
    labels: Labels = {}
    annotations: Labels = {}


class _ClaimTemplate(Fields, frozen=True):
    spec: VolumeClaimSpec
    metadata: ObjectMeta = ObjectMeta()


class _Ephemeral(Fields, frozen=True):
    volume_claim_template: _ClaimTemplate


class _Volume(Fields, frozen=True):
    name: str
    ephemeral: _Ephemeral | None = None


class _LabelKeys(Fields, frozen=True):
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


def check_pod(document: Doc) -> None:
    """Raise a ValueError that names the field. Admission can then rely on every type."""
    spec = as_struct({"metadata": {}} | document, PodFields).spec
    if not spec.containers:
        raise ValueError("spec.containers: must be given")
    written = document["spec"]
    for path, container in _by_path(written.get("initContainers", ()), written["containers"]):
        for index, port in enumerate(container.get("ports", ())):
            as_struct(port.get("containerPort", 0), Int32, f"{path}.ports[{index}].containerPort")
    for index, volume in enumerate(written.get("volumes", ())):
        as_struct(volume, _Volume, f"spec.volumes[{index}]")
    for rule in selecting_rules(written):
        try:
            as_struct(rule, _LabelKeys)
        except ValueError as error:
            raise ValueError(f"spec: {error}") from None
    _check_resources(spec)
    _check_tolerations(spec)
    _check_placement(spec)


def _check_resources(spec: PodSpec) -> None:
    sized = [(path, c.resources) for path, c in _by_path(spec.init_containers, spec.containers)]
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


def pod_faults(pod: Doc, restart_policies: Collection[str], claims: Collection[str]) -> list[str]:
    """`claims` are the volumes that a controller adds to the pod."""
    try:
        metadata = as_struct(pod.get("metadata", {}), _Metadata, "metadata")
        spec = as_struct(written := pod.get("spec", {}), _Spec, "spec")
        return [
            *metadata_faults(metadata.labels, metadata.annotations),
            *_one_of("spec.restartPolicy", spec.restart_policy or "Always", restart_policies),
            *_volume_faults(written.get("volumes", ())),
            *_spec_faults(spec, claims),
            *_resource_faults(written),
            *_placement_faults(spec),
        ]
    except ValueError as error:
        return [str(error)]


def _by_path(init: Iterable[T], main: Iterable[T]) -> Iterator[tuple[str, T]]:
    """Each container of a pod, after its path."""
    for field, group in (("containers", main), ("initContainers", init)):
        yield from ((f"spec.{field}[{index}]", each) for index, each in enumerate(group))


def is_dns_label(text: object) -> bool:
    return isinstance(text, str) and len(text) <= 63 and "." not in text and is_subdomain(text)


def metadata_faults(labels: Labels, annotations: Labels) -> Iterator[str]:
    yield from _label_faults("metadata.labels", labels.items())
    yield from _label_faults("metadata.annotations", ((key.lower(), "") for key in annotations))
    size = sum(len(f"{key}{text}".encode()) for key, text in annotations.items())
    if size > _MAX_ANNOTATION_BYTES:
        yield "metadata.annotations: may take 256 KiB at most"


def _label_faults(field: str, labels: Iterable[tuple[str, str]]) -> Iterator[str]:
    for key, value in labels:
        try:
            check_label(field, key, value)
        except ValueError as error:
            yield str(error)


def _one_of(field: str, value: str, allowed: Collection[str]) -> Iterator[str]:
    if value and value not in allowed:
        yield f"{field}: must be {' or '.join(allowed)}, not {value!r}"


def _twice(field: str, what: str, values: Iterable[Hashable]) -> Iterator[str]:
    for value, count in Counter(values).items():
        if value and count > 1:
            yield f"{field}: the {what} {value} is used twice"


def _volume_faults(volumes: Collection[Doc]) -> Iterator[str]:
    yield from _twice("spec.volumes", "name", (volume.get("name") for volume in volumes))
    for index, volume in enumerate(volumes):
        if not is_dns_label(volume.get("name")):
            yield f"spec.volumes[{index}].name: {DNS_LABEL_RULE}"
        if sum(isinstance(source, dict) for source in volume.values()) > 1:
            yield f"spec.volumes[{index}]: may have only one type"


def _spec_faults(spec: _Spec, claims: Collection[str]) -> Iterator[str]:
    every = dict(_by_path(spec.init_containers, spec.containers))
    yield from _twice("spec.containers", "name", (each.name for each in every.values()))
    volumes = {*(volume.name for volume in spec.volumes), *claims}
    for path, container in every.items():
        faults = (
            *_container_faults(container, is_init="initContainers" in path),
            *_port_faults(container.ports, spec.host_network),
            *_mount_faults(container.volume_mounts, volumes),
        )
        yield from (f"{path}.{fault}" for fault in faults)
    # Each init container's host ports are checked apart from the other containers'.
    for together in (spec.containers, *([each] for each in spec.init_containers)):
        host_ports = (
            f"{port.host_ip}:{number}/{port.protocol or 'TCP'}".lstrip(":")
            for each in together
            for port in each.ports
            if (number := port.host_port or port.container_port * spec.host_network)
        )
        yield from _twice("spec.containers", "hostPort", host_ports)
    policies = ("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None")
    yield from _one_of("spec.dnsPolicy", spec.dns_policy, policies)
    if spec.service_account_name and not is_subdomain(spec.service_account_name):
        yield "spec.serviceAccountName: is not a valid name"


def _container_faults(container: _Container, *, is_init: bool) -> Iterator[str]:
    if not is_dns_label(container.name):
        yield f"name: {DNS_LABEL_RULE}"
    if not container.image or container.image != container.image.strip():
        yield "image: must be given, with no space around it"
    policies = ("Always", "IfNotPresent", "Never")
    yield from _one_of("imagePullPolicy", container.image_pull_policy, policies)
    for index, variable in enumerate(container.env):
        if not re.fullmatch("[ -<>-~]+", variable.name):
            yield f"env[{index}].name: must be printable ASCII without ="
        if variable.value_from is not None and (variable.value or len(variable.value_from) != 1):
            yield f"env[{index}]: must have either a value or one source in valueFrom"
    probes = {
        "livenessProbe": container.liveness_probe,
        "readinessProbe": container.readiness_probe,
        "startupProbe": container.startup_probe,
    }
    for field, given in (probes | {"lifecycle": container.lifecycle}).items():
        if given is None:
            continue
        if is_init and not is_sidecar(container):
            yield f"{field}: an init container may have one only with restartPolicy Always"
        elif field in probes and sum(handler in given for handler in _HANDLERS) != 1:
            yield f"{field}: must have exactly one of {', '.join(_HANDLERS)}"
        elif field != "readinessProbe" and given.get("successThreshold", 1) not in (0, 1):
            yield f"{field}.successThreshold: must be 1"
    context = container.security_context
    if context.privileged and context.allow_privilege_escalation is False:
        yield "securityContext: a privileged container must allow privilege escalation"


def _port_faults(ports: tuple[_Port, ...], host_network: bool) -> Iterator[str]:
    yield from _twice("ports", "name", (port.name for port in ports))
    for index, port in enumerate(ports):
        if not (0 < port.container_port < 2**16 and 0 <= port.host_port < 2**16):
            yield f"ports[{index}]: containerPort and hostPort must be from 1 to 65535"
        if port.name and not _PORT_NAME.fullmatch(port.name):
            yield f"ports[{index}].name: must be up to 15 of a-z, 0-9 and -, with a letter"
        if host_network and port.host_port not in (0, port.container_port):
            yield f"ports[{index}].hostPort: must equal containerPort under hostNetwork"
        yield from _one_of(f"ports[{index}].protocol", port.protocol, ("TCP", "UDP", "SCTP"))


def _mount_faults(mounts: tuple[_Mount, ...], volumes: Collection[str]) -> Iterator[str]:
    yield from _twice("volumeMounts", "mountPath", (mount.mount_path for mount in mounts))
    for index, mount in enumerate(mounts):
        if mount.name not in volumes:
            yield f"volumeMounts[{index}].name: the pod has no volume {mount.name!r}"
        if not mount.mount_path:
            yield f"volumeMounts[{index}].mountPath: must be given"
        if mount.sub_path.startswith("/") or ".." in mount.sub_path.split("/"):
            yield f"volumeMounts[{index}].subPath: must be a relative path without .."


def _resource_faults(spec: Doc) -> Iterator[str]:
    own_limits = sizes(spec, "limits")
    for path, container in _by_path(spec.get("initContainers", ()), spec.get("containers", ())):
        requests, limits = sizes(container, "requests"), sizes(container, "limits")
        for name, size in requests.items():
            if (is_extended(name) or name.startswith("hugepages-")) and limits.get(name) != size:
                yield f"{path}.resources.limits.{name}: must be given, and equal the request"
        names = {*requests, *limits}
        if any(n.startswith("hugepages-") for n in names) and not names & {"cpu", "memory"}:
            yield f"{path}.resources: huge pages need cpu or memory beside them"
        for name, size in limits.items():
            if "initContainers" not in path and size > own_limits.get(name, size):
                yield f"{path}.resources.limits.{name}: is above the pod's limit"
    if not spec.get("resources"):
        return
    default_requests(spec := copied(spec))
    own, summed = sizes(spec, "requests"), containers_total(spec, "requests")
    for name, size in own.items():
        if name not in ("cpu", "memory") and not name.startswith("hugepages-"):
            yield f"spec.resources: a pod may set only cpu, memory and huge pages, not {name}"
        elif size < summed.get(name, 0):
            yield f"spec.resources.requests.{name}: is below the sum of the containers' requests"
        elif size > own_limits.get(name, size):
            yield f"spec.resources.limits.{name}: is below the sum of the containers' requests"


def _placement_faults(spec: PodSpec) -> Iterator[str]:
    yield from _label_faults("spec.nodeSelector", spec.node_selector.items())
    if spec.node_name and spec.scheduling_gates:
        yield "spec.nodeName: may not be given with schedulingGates"
    for index, toleration in enumerate(spec.tolerations):
        path = f"spec.tolerations[{index}]"
        if toleration.key:
            value = "" if toleration.operator in COMPARISONS else toleration.value
            yield from _label_faults(path, [(toleration.key, value)])
        if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
            yield f"{path}.effect: must be NoExecute when tolerationSeconds is given"
    path, spread = "spec.topologySpreadConstraints", spec.topology_spread_constraints
    yield from _twice(
        path, "rule", (f"{c.topology_key} with {c.when_unsatisfiable}" for c in spread)
    )
    for index, constraint in enumerate(spread):
        if constraint.min_domains > 1 and constraint.when_unsatisfiable != "DoNotSchedule":
            yield f"{path}[{index}].minDomains: may be given only with DoNotSchedule"
        if constraint.match_label_keys and constraint.label_selector is None:
            yield f"{path}[{index}].matchLabelKeys: may be given only with a labelSelector"
        yield from _selector_faults(f"{path}[{index}].labelSelector", constraint.label_selector)
    for term in pod_affinity_terms(spec):
        yield from _label_faults("spec.affinity: topologyKey", [(term.topology_key, "")])
        yield from _selector_faults("spec.affinity: labelSelector", term.label_selector)


def _selector_faults(field: str, selector: LabelSelector | None) -> Iterator[str]:
    if selector:
        yield from _label_faults(field, selector.match_labels.items())
        for each in selector.match_expressions:
            yield from _label_faults(field, ((each.key, value) for value in each.values or [""]))
