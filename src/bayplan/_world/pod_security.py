"""Pod Security admission: the baseline and restricted levels that a namespace's labels enforce.

The API server's own configuration can set a default level and exempt users, namespaces or runtime
classes. No object shows that, so it is taken to do neither.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bayplan._manifests.security_fields import RESTRICTED_VOLUME_TYPES, SecuredSpec, SecurityContext
from bayplan._objects import Labels
from bayplan._release import DEFAULT_RELEASE, Release
from bayplan._wording import some

_ENFORCE = "pod-security.kubernetes.io/enforce"
_BASELINE_CAPABILITIES = frozenset((
    "AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
    "NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
))  # fmt: skip
# Each with the minor version from which it is allowed.
_SAFE_SYSCTLS = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ip_local_reserved_ports": 27,
    "net.ipv4.tcp_fin_timeout": 29,
    "net.ipv4.tcp_keepalive_intvl": 29,
    "net.ipv4.tcp_keepalive_probes": 29,
    "net.ipv4.tcp_keepalive_time": 29,
    "net.ipv4.tcp_rmem": 32,
    "net.ipv4.tcp_wmem": 32,
}
_SE_LINUX_TYPES = {
    "": 0,
    "container_t": 0,
    "container_init_t": 0,
    "container_kvm_t": 0,
    "container_engine_t": 31,
}
_CONFINED = ("RuntimeDefault", "Localhost")
_APP_ARMOR_PREFIX = "container.apparmor.security.beta.kubernetes.io/"

_Control = tuple[str, list[str]]
"""A control's name, as the API server has it, and the parts of the pod that break it."""


class SecurityPolicy(NamedTuple):
    level: str
    version: str
    minor: int
    """That of the standards which apply. A server has none newer than itself."""

    @staticmethod
    def of(namespace_labels: Labels, release: Release = DEFAULT_RELEASE) -> "SecurityPolicy | None":
        """None if all pods are allowed. A label that makes no sense counts as the strictest."""
        level = namespace_labels.get(_ENFORCE, "privileged")
        if level == "privileged":
            return None
        version = namespace_labels.get(f"{_ENFORCE}-version", "")
        if not re.fullmatch(r"v1\.(0|[1-9][0-9]{0,8})", version):
            version = "latest"
        minor = min(int(v.partition(".")[2]) for v in (version, release.version) if v != "latest")
        return SecurityPolicy("baseline" if level == "baseline" else "restricted", version, minor)

    def violations(self, spec: SecuredSpec, annotations: Labels) -> dict[str, list[str]]:
        pod = _Review(spec, annotations, self.minor)
        controls = dict(pod.baseline())
        if self.level == "restricted":
            # These have a stricter form at this level, which is reported in their place.
            del controls["hostPath volumes"]
            if self.minor >= 22:
                del controls["non-default capabilities"]
            controls.update(pod.restricted())
        return {control: culprits for control, culprits in controls.items() if culprits}

    def refusal(self, spec: SecuredSpec, annotations: Labels, *, is_whole: bool = True) -> str:
        """Why the API server would refuse the pod, or nothing.

        If fields were left out, only the baseline level can be judged: it requires none.
        """
        judged = self if is_whole else self._replace(level="baseline")
        found = judged.violations(spec, annotations).items()
        broken = ", ".join(f"{control} ({some(culprits)})" for control, culprits in found)
        return broken and f'it violates PodSecurity "{self}": {broken}'

    def __str__(self) -> str:
        return f"{self.level}:{self.version}"


class _Review:
    """One pod, held against one version of the standards."""

    def __init__(self, spec: SecuredSpec, annotations: Labels, minor: int) -> None:
        self._spec, self._annotations, self._minor = spec, annotations, minor
        self._pod = spec.security_context or SecurityContext()
        self._containers = {
            f"container {each.name}": each for each in (*spec.init_containers, *spec.containers)
        }

    def baseline(self) -> Iterator[_Control]:
        spec, minor, containers = self._spec, self._minor, self._containers.items()
        shared = {
            "hostNetwork": spec.host_network,
            "hostPID": spec.host_pid,
            "hostIPC": spec.host_ipc,
        }
        added = {name for _, c in containers for name in c.security_context.capabilities.add}
        sysctls = (each.name for each in self._pod.sysctls)
        yield "forbidden AppArmor profile", self._app_armor()
        yield "non-default capabilities", sorted(added - _BASELINE_CAPABILITIES)
        yield "host namespaces", [field for field, is_set in shared.items() if is_set]
        yield "hostPath volumes", self._volume_types("hostPath")
        # Under hostNetwork, the API server makes every container port a host port.
        ported = (n for n, c in containers for p in c.ports if p.host_port or spec.host_network)
        yield "hostPort", list(dict.fromkeys(ported))
        if minor >= 34:
            yield "probe or lifecycle host", [name for name, c in containers if c.names_a_host]
        yield "privileged", self._containers_where(lambda c: c.privileged)
        yield "procMount", self._containers_where(lambda c: c.proc_mount != "Default")
        yield "seLinuxOptions", self._anywhere(self._leaves_se_linux)
        yield "seccompProfile", self._seccomp()
        yield "forbidden sysctls", [s for s in sysctls if _SAFE_SYSCTLS.get(s, minor + 1) > minor]
        yield "hostProcess", self._anywhere(lambda c: c.windows_options.host_process)

    def restricted(self) -> Iterator[_Control]:
        minor, pod = self._minor, self._pod
        is_linux = minor < 25 or self._spec.os.name != "windows"
        if minor >= 8 and is_linux:
            escalating = self._containers_where(lambda c: c.allow_privilege_escalation is not False)
            yield "allowPrivilegeEscalation != false", escalating
        if minor >= 22 and is_linux:
            yield "unrestricted capabilities", self._containers_where(_keeps_capabilities)
        yield "restricted volume types", self._volume_types(*RESTRICTED_VOLUME_TYPES)
        as_root = self._anywhere(lambda c: c.run_as_non_root is False)
        unstated = self._containers_where(lambda c: not (c.run_as_non_root or pod.run_as_non_root))
        yield "runAsNonRoot != true", as_root or unstated
        if minor >= 23:
            yield "runAsUser=0", self._anywhere(lambda c: c.run_as_user == 0)
        if minor >= 19:
            none = self._containers_where(lambda c: not (c.seccomp_profile or pod.seccomp_profile))
            yield "seccompProfile", (self._seccomp() or none) if is_linux else []

    def _containers_where(self, breaks: Callable[[SecurityContext], object]) -> list[str]:
        return [name for name, each in self._containers.items() if breaks(each.security_context)]

    def _anywhere(self, breaks: Callable[[SecurityContext], object]) -> list[str]:
        return ["the pod"] * bool(breaks(self._pod)) + self._containers_where(breaks)

    def _volume_types(self, *types: str) -> list[str]:
        return [t for t in types if any(getattr(v, t) is not None for v in self._spec.volumes)]

    def _leaves_se_linux(self, context: SecurityContext) -> bool:
        options, minor = context.se_linux_options, self._minor
        is_allowed = _SE_LINUX_TYPES.get(options.type, minor + 1) <= minor
        return bool(options.user or options.role or not is_allowed)

    def _app_armor(self) -> list[str]:
        annotated = [
            f"annotation {key}"
            for key, value in self._annotations.items()
            if key.startswith(_APP_ARMOR_PREFIX)
            and not (value in ("", "runtime/default") or value.startswith("localhost/"))
        ]
        return annotated + self._anywhere(
            lambda c: c.app_armor_profile and c.app_armor_profile.type not in _CONFINED
        )

    def _seccomp(self) -> list[str]:
        if self._minor >= 19:
            return self._anywhere(
                lambda c: c.seccomp_profile and c.seccomp_profile.type not in _CONFINED
            )
        family = "seccomp.security.alpha.kubernetes.io"
        keys = [f"{family}/pod"] + [
            f"container.{family}/{each.name}" for each in self._containers.values()
        ]
        return [
            f"annotation {key}"
            for key in keys
            if (value := self._annotations.get(key)) is not None
            and not (
                value in ("runtime/default", "docker/default") or value.startswith("localhost/")
            )
        ]


def _keeps_capabilities(context: SecurityContext) -> bool:
    capabilities = context.capabilities
    return "ALL" not in capabilities.drop or bool({*capabilities.add} - {"NET_BIND_SERVICE"})
