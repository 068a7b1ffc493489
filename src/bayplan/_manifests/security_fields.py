"""The fields of a pod's spec that Pod Security admission reads, and a `Pod` does not hold."""

import msgspec

from bayplan._manifests.pod_spec import containers
from bayplan._objects import Doc, Fields, Pod, copied

SECURITY_UNKNOWN = {"securityContext": None}
"""In a pod's spec, this tells admission that the input has lost the fields of this module."""

# The restricted level allows every other type.
RESTRICTED_VOLUME_TYPES = (
    *("awsElasticBlockStore", "azureDisk", "azureFile", "cephfs", "cinder", "fc", "flexVolume"),
    *("flocker", "gcePersistentDisk", "gitRepo", "glusterfs", "hostPath", "iscsi", "nfs"),
    *("photonPersistentDisk", "portworxVolume", "quobyte", "rbd", "scaleIO", "storageos"),
    "vsphereVolume",
)


class _Present(Fields, frozen=True):
    """An object of which only its presence matters."""


_Volume = msgspec.defstruct(
    "_Volume",
    [("name", str, ""), *((name, _Present | None, None) for name in RESTRICTED_VOLUME_TYPES)],
    omit_defaults=True,
    gc=False,
)


class _Named(Fields, frozen=True):
    name: str = ""


class _Profile(Fields, frozen=True):
    type: str = ""


class _SeLinux(Fields, frozen=True):
    type: str = ""
    user: str = ""
    role: str = ""


class _Windows(Fields, frozen=True):
    host_process: bool = False


class _Capabilities(Fields, frozen=True):
    add: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()


class SecurityContext(Fields, frozen=True):
    """The fields of a pod's and of a container's together."""

    privileged: bool = False
    allow_privilege_escalation: bool | None = None
    capabilities: _Capabilities = _Capabilities()
    proc_mount: str = "Default"
    run_as_non_root: bool | None = None
    run_as_user: int | None = None
    seccomp_profile: _Profile | None = None
    app_armor_profile: _Profile | None = None
    se_linux_options: _SeLinux = _SeLinux()
    windows_options: _Windows = _Windows()
    sysctls: tuple[_Named, ...] = ()


class _Address(Fields, frozen=True):
    host: str = ""


class _Handler(Fields, frozen=True):
    http_get: _Address = _Address()
    tcp_socket: _Address = _Address()


class _Lifecycle(Fields, frozen=True):
    post_start: _Handler = _Handler()
    pre_stop: _Handler = _Handler()


class _Port(Fields, frozen=True):
    host_port: int = 0


class SecuredContainer(Fields, frozen=True):
    name: str = ""
    security_context: SecurityContext = SecurityContext()
    ports: tuple[_Port, ...] = ()
    liveness_probe: _Handler = _Handler()
    readiness_probe: _Handler = _Handler()
    startup_probe: _Handler = _Handler()
    lifecycle: _Lifecycle = _Lifecycle()

    @property
    def names_a_host(self) -> bool:
        """Whether a probe or a lifecycle hook goes to an address other than the pod's own."""
        probes = self.liveness_probe, self.readiness_probe, self.startup_probe
        handlers = (*probes, self.lifecycle.post_start, self.lifecycle.pre_stop)
        return any(each.http_get.host or each.tcp_socket.host for each in handlers)


class SecuredSpec(Fields, frozen=True):
    security_context: SecurityContext | None = None
    """The API server always writes it, so it is missing only where it was cut out or never set."""
    containers: tuple[SecuredContainer, ...] = ()
    init_containers: tuple[SecuredContainer, ...] = ()
    volumes: tuple[_Volume, ...] = ()  # type: ignore[valid-type]
    host_network: bool = False
    host_pid: bool = msgspec.field(default=False, name="hostPID")
    host_ipc: bool = msgspec.field(default=False, name="hostIPC")
    os: _Named = _Named()


class SecuredPod(Fields, frozen=True):
    spec: SecuredSpec = SecuredSpec()


def revision_of(pod: Pod) -> tuple[str, str]:
    """The pods that share this come from one template, so one of them speaks for all."""
    owner = pod.metadata.controller
    # An operator's pods may differ from each other, as a RayCluster's head and workers do.
    if owner and owner.uid and owner.api_version in ("apps/v1", "batch/v1"):
        return owner.uid, pod.labels.get("controller-revision-hash", "")
    return pod.uid, ""


def restore_security(spec: Doc, secured: SecuredSpec | None) -> None:
    """Give the spec of a `Pod` the fields back that were left out when it was decoded."""
    if secured is None:
        spec |= SECURITY_UNKNOWN
        return
    fields = copied(secured)
    for parts, known in (
        (containers(spec), containers(fields)),
        (spec.get("volumes", ()), fields.get("volumes", ())),
        ([spec], [fields]),
    ):
        by_name = {each.get("name"): each for each in known}
        for part in parts:
            part |= by_name.get(part.get("name"), {}) | part
