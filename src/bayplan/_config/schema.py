"""The fields of KubeSchedulerConfiguration v1, with their defaults and limits."""

from collections import Counter
from typing import Annotated, Any

from msgspec import Meta, field, structs

from bayplan._objects.meta import Fields, Int32, Int64, is_label_value, is_subdomain
from bayplan._objects.quantity import is_extended
from bayplan._objects.times import Duration

GROUP = "kubescheduler.config.k8s.io"
API_VERSION = f"{GROUP}/v1"
KIND = "KubeSchedulerConfiguration"
DEFAULT_SCHEDULER = "default-scheduler"

Positive = Annotated[int, Meta(gt=0, lt=2**31)]
Percentage = Annotated[int, Meta(ge=0, le=100)]

# Renewals are retried after up to this many retry periods.
_RETRY_JITTER = 1.2


def _default_zeros(section: Fields) -> None:
    """Where Go holds a value rather than a pointer, a zero in the file means "not set"."""
    for info in structs.fields(section):
        if not isinstance(info.default, bool) and not getattr(section, info.name):
            structs.force_setattr(section, info.name, info.default)


class ClientConnection(Fields, frozen=True):
    """How to reach the API server. A negative `qps` means no limit."""

    kubeconfig: str = ""
    accept_content_types: str = ""
    content_type: str = "application/vnd.kubernetes.protobuf"
    qps: float = 50.0
    burst: Annotated[int, Meta(ge=0, lt=2**31)] = 100

    def __post_init__(self) -> None:
        _default_zeros(self)


class LeaderElection(Fields, frozen=True):
    leader_elect: bool = True
    lease_duration: Duration = Duration(15)
    renew_deadline: Duration = Duration(10)
    retry_period: Duration = Duration(2)
    resource_lock: str = "leases"
    resource_name: str = "kube-scheduler"
    resource_namespace: str = "kube-system"

    def __post_init__(self) -> None:
        _default_zeros(self)
        for name in ("lease_duration", "renew_deadline", "retry_period"):
            # A plain float may come from structs.replace.
            structs.force_setattr(self, name, Duration(getattr(self, name)))
        if not self.leader_elect:
            return
        if self.retry_period < 0:
            raise ValueError("retryPeriod must be positive")
        if self.renew_deadline <= _RETRY_JITTER * self.retry_period:
            raise ValueError(f"renewDeadline must be over {_RETRY_JITTER} times retryPeriod")
        if self.lease_duration <= self.renew_deadline:
            raise ValueError("leaseDuration must be longer than renewDeadline")
        if self.resource_lock != "leases":
            raise ValueError(f"resourceLock must be 'leases', not {self.resource_lock!r}")


class ExtenderTls(Fields, frozen=True):
    """Each `*_data` is PEM, and wins over the matching `*_file`."""

    insecure: bool = False
    server_name: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
    cert_data: bytes | None = None
    key_data: bytes | None = None
    ca_data: bytes | None = None

    def __post_init__(self) -> None:
        if self.insecure and (self.ca_file or self.ca_data):
            raise ValueError("insecure cannot be combined with caFile or caData")

    def __repr__(self) -> str:
        return "ExtenderTls(...)"  # keeps the private key out of logs


class ManagedResource(Fields, frozen=True):
    name: str
    ignored_by_scheduler: bool = False

    def __post_init__(self) -> None:
        domain, _, name = self.name.partition("/")
        # A quota calls it requests.NAME, which must be a valid name too.
        valid = name and is_label_value(name) and is_subdomain(f"requests.{domain}")
        if not (valid and is_extended(self.name)):
            raise ValueError(f"name {self.name!r} is not an extended resource like example.com/gpu")


class ExtenderSpec(Fields, frozen=True):
    """An HTTP extender. An empty verb is a call that it does not take."""

    url_prefix: str = ""
    filter_verb: str = ""
    preempt_verb: str = ""
    prioritize_verb: str = ""
    weight: Int64 = 0
    bind_verb: str = ""
    enable_https: bool = field(default=False, name="enableHTTPS")
    tls_config: ExtenderTls | None = None
    http_timeout: Duration = Duration(5)
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False

    def __post_init__(self) -> None:
        _default_zeros(self)
        if self.prioritize_verb and self.weight <= 0:
            raise ValueError("weight must be positive when prioritizeVerb is set")


class PluginEntry(Fields, frozen=True):
    name: str = ""
    weight: Int32 = 0


class PluginSet(Fields, frozen=True):
    enabled: tuple[PluginEntry, ...] = ()
    disabled: tuple[PluginEntry, ...] = ()

    def enables(self, name: str) -> bool:
        return any(entry.name == name for entry in self.enabled)

    def disables(self, name: str) -> bool:
        """Whether `name` is disabled, by name or by the wildcard."""
        return any(entry.name in (name, "*") for entry in self.disabled)


class Plugins(Fields, frozen=True):
    multi_point: PluginSet = PluginSet()
    pre_enqueue: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()

    def by_point(self) -> dict[str, PluginSet]:
        return dict(zip(self.__struct_encode_fields__, structs.astuple(self), strict=True))

    @classmethod
    def of(cls, by_point: dict[str, PluginSet]) -> "Plugins":
        return cls(*(by_point.get(point, PluginSet()) for point in cls.__struct_encode_fields__))


class PluginConfig(Fields, frozen=True):
    name: str = ""
    args: Any = None


class ProfileConfig(Fields, frozen=True):
    """A KubeSchedulerProfile as it is written."""

    scheduler_name: str | None = None
    percentage_of_nodes_to_score: Percentage | None = None
    plugins: Plugins = Plugins()
    plugin_config: tuple[PluginConfig, ...] = ()


class ConfigFile(Fields, frozen=True):
    """A KubeSchedulerConfiguration as it is written."""

    api_version: str = API_VERSION
    kind: str = KIND
    parallelism: Positive = 16
    leader_election: LeaderElection = LeaderElection()
    client_connection: ClientConnection = ClientConnection()
    enable_profiling: bool = True
    enable_contention_profiling: bool | None = None
    delay_cache_until_active: bool = False
    percentage_of_nodes_to_score: Percentage = 0
    pod_initial_backoff_seconds: Annotated[int, Meta(gt=0, le=2**63 - 1)] = 1
    pod_max_backoff_seconds: Int64 = 10
    profiles: tuple[ProfileConfig, ...] = ()
    extenders: tuple[ExtenderSpec, ...] = ()

    def __post_init__(self) -> None:
        if self.enable_profiling and self.enable_contention_profiling is None:
            structs.force_setattr(self, "enable_contention_profiling", True)
        if self.pod_max_backoff_seconds < self.pod_initial_backoff_seconds:
            raise ValueError("podMaxBackoffSeconds: must be at least podInitialBackoffSeconds")
        if sum(bool(extender.bind_verb) for extender in self.extenders) > 1:
            raise ValueError("extenders: only one may have a bindVerb")
        managed = Counter(r.name for e in self.extenders for r in e.managed_resources)
        for name, count in managed.items():
            if count > 1:
                raise ValueError(f"extenders: {name} is in managedResources more than once")
