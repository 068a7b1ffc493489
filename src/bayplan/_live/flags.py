"""kube-scheduler's command line. Each flag works, is noted as having no effect, or is refused."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, get_args

from cyclopts import Group, Parameter, Token

from bayplan._errors import InputError
from bayplan._release import Emulation
from bayplan._release.table import GATES


def _duration(_: object, tokens: Sequence[Token]) -> float:
    from bayplan._config import Duration  # too heavy an import for --help

    return Duration.parse(tokens[-1].value)


def _comma_separated(_: object, tokens: Sequence[Token]) -> tuple[str, ...]:
    return tuple(part.strip() for token in tokens for part in token.value.split(",") if part)


def _stacked_help(console: Any, options: Any, panel: Any) -> None:
    """Each flag above its description. Side by side, these long names would break in the middle."""
    from cyclopts.help import ColumnSpec, DefaultFormatter, DescriptionRenderer, NameRenderer
    from rich.console import Group as Stack
    from rich.padding import Padding

    def render(entry: Any) -> Stack:
        return Stack(NameRenderer()(entry), Padding(DescriptionRenderer()(entry), (0, 0, 0, 4)))

    DefaultFormatter(column_specs=(ColumnSpec(renderer=render),))(console, options, panel)


@dataclass(frozen=True)
class _Noted:
    why: str


@dataclass(frozen=True)
class _Refused:
    why: str


_HIDDEN = Parameter(show=False)
_SECONDS = Parameter(converter=_duration, metavar="DURATION")
_LIST = Parameter(converter=_comma_separated, metavar="LIST")
_VERSION = Parameter(converter=_comma_separated, metavar="VERSION")
_FILE, _NAME = Parameter(metavar="FILE"), Parameter(metavar="NAME")
_MAIN, _ELECTION, _SERVING, _ACCESS, _LOGS = (
    Parameter(group=Group(title, sort_key=index, help_formatter=_stacked_help))
    for index, title in enumerate(
        ["Scheduling", "Leader election", "HTTPS", "Access to HTTPS", "Logs and metrics"]
    )
)
_GO_PROFILER = _Noted("there is no Go profiler; py-spy can attach to the process")
_HTTP2 = _Noted("only HTTP/1.1 is served")
_FRONT_PROXY = _Noted("callers are known by their own token or certificate, never by a header")
_UNBUFFERED = _Noted("logs are not buffered")
_LABELS = _Refused("label values come from a fixed set; drop unwanted ones when scraping")


@Parameter(name="*", negative=(), allow_repeating=True, show_default=False)
@dataclass(frozen=True, kw_only=True)
class Flags:
    config: Annotated[str, _MAIN, _FILE] = ""
    """A KubeSchedulerConfiguration file."""
    plugin: Annotated[tuple[str, ...], _MAIN, _FILE] = ()
    """A Python file or module with plugins, or FILE:Class for one. May be repeated."""
    seed: Annotated[int | None, _MAIN] = None
    """Seeds the choice among nodes with equal scores."""
    policy_config_file: Annotated[str, _MAIN, _FILE] = ""
    """A legacy Policy file."""
    policy_configmap: Annotated[str, _MAIN, _NAME] = ""
    """A ConfigMap with a legacy Policy under the key policy.cfg."""
    policy_configmap_namespace: Annotated[str, _MAIN, _NAME] = "kube-system"
    """The namespace of that ConfigMap (kube-system)."""
    write_config_to: Annotated[str, _MAIN, _FILE] = ""
    """Write the effective configuration to this file, and exit."""
    kubeconfig: Annotated[str, _MAIN, _FILE] = ""
    """Used unless the configuration names one. Without either, found as kubectl does."""
    context: Annotated[str | None, _MAIN, _NAME] = None
    """Instead of the kubeconfig's current context."""
    master: Annotated[str, _MAIN, Parameter(metavar="URL")] = ""
    """The API server's address, in place of the kubeconfig's."""
    kube_api_qps: Annotated[float | None, _MAIN] = None
    """Requests a second (50). Ignored with --config."""
    kube_api_burst: Annotated[int | None, _MAIN] = None
    """Requests in a burst (100). Ignored with --config."""
    pod_max_in_unschedulable_pods_duration: Annotated[float, _MAIN, _SECONDS] = 300
    """An unschedulable pod is tried again after this long (5m), even if nothing has changed."""
    feature_gates: Annotated[tuple[str, ...], _MAIN, _LIST] = ()
    """NAME=BOOL pairs. One that changes decisions and is not implemented is refused."""
    emulated_version: Annotated[tuple[str, ...], _MAIN, _VERSION] = ()
    """The release of Kubernetes to decide as, such as 1.33. The default is the server's."""

    leader_elect: Annotated[bool | None, _ELECTION] = None
    """Schedule only while holding a Lease (true). These flags override the configuration."""
    leader_elect_lease_duration: Annotated[float | None, _ELECTION, _SECONDS] = None
    """How long others wait for a silent leader (15s)."""
    leader_elect_renew_deadline: Annotated[float | None, _ELECTION, _SECONDS] = None
    """How long a leader goes on without a renewal (10s)."""
    leader_elect_retry_period: Annotated[float | None, _ELECTION, _SECONDS] = None
    """The time between renewals, and between tries (2s)."""
    leader_elect_resource_lock: Annotated[str | None, _ELECTION, _NAME] = None
    """Only leases."""
    leader_elect_resource_name: Annotated[str | None, _ELECTION, _NAME] = None
    """The Lease's name (kube-scheduler)."""
    leader_elect_resource_namespace: Annotated[str | None, _ELECTION, _NAME] = None
    """The Lease's namespace (kube-system)."""

    secure_port: Annotated[int, _SERVING] = 10259
    """The port for probes and metrics (10259); 0 serves nothing."""
    bind_address: Annotated[str, _SERVING, Parameter(metavar="IP")] = "0.0.0.0"
    """The address to listen on (0.0.0.0)."""
    tls_cert_file: Annotated[str, _SERVING, _FILE] = ""
    """The server's certificate. Without it, one is self-signed."""
    tls_private_key_file: Annotated[str, _SERVING, _FILE] = ""
    """That certificate's key."""
    cert_dir: Annotated[str, _SERVING, Parameter(metavar="FOLDER")] = ""
    """A folder to keep the self-signed certificate in."""
    tls_min_version: Annotated[str, _SERVING, _NAME] = "VersionTLS12"
    """VersionTLS12 (the default) or VersionTLS13."""
    tls_cipher_suites: Annotated[tuple[str, ...], _SERVING, _LIST] = ()
    """The TLS 1.2 cipher suites to allow, by their IANA names."""
    permit_port_sharing: Annotated[bool, _SERVING] = False
    """Listen with SO_REUSEPORT."""

    authentication_kubeconfig: Annotated[str, _ACCESS, _FILE] = ""
    """Whose rights review tokens. The default is the scheduler's own."""
    authentication_token_webhook_cache_ttl: Annotated[float, _ACCESS, _SECONDS] = 10
    """How long a token's review is remembered (10s)."""
    authentication_skip_lookup: Annotated[bool, _ACCESS] = False
    """Do not fetch the cluster's client certificate authority."""
    authentication_tolerate_lookup_failure: Annotated[bool, _ACCESS] = True
    """Carry on if that authority cannot be fetched (true)."""
    client_ca_file: Annotated[str, _ACCESS, _FILE] = ""
    """The authority for client certificates, in place of the cluster's."""
    authorization_kubeconfig: Annotated[str, _ACCESS, _FILE] = ""
    """Whose rights review access. The default is the scheduler's own."""
    authorization_always_allow_paths: Annotated[tuple[str, ...], _ACCESS, _LIST] = (
        "/healthz",
        "/readyz",
        "/livez",
    )
    """Paths that are open to all (the three probes)."""
    authorization_webhook_cache_authorized_ttl: Annotated[float, _ACCESS, _SECONDS] = 10
    """How long a permission is remembered (10s)."""
    authorization_webhook_cache_unauthorized_ttl: Annotated[float, _ACCESS, _SECONDS] = 10
    """How long a denial is remembered (10s)."""

    v: Annotated[int, _LOGS, Parameter(name=["--v", "-v"])] = 0
    """Verbosity: 2 logs each decision, 10 each plugin's scores."""
    logging_format: Annotated[Literal["text", "json"], _LOGS] = "text"
    """The format of log lines (text)."""
    log_text_split_stream: Annotated[bool, _LOGS] = False
    """In text, log all but errors to standard output."""
    log_json_split_stream: Annotated[bool, _LOGS] = False
    """In JSON, log all but errors to standard output."""
    disabled_metrics: Annotated[tuple[str, ...], _LOGS, _LIST] = ()
    """Metrics to leave out, by name."""

    profiling: Annotated[bool | None, _HIDDEN, _GO_PROFILER] = None
    contention_profiling: Annotated[bool | None, _HIDDEN, _GO_PROFILER] = None
    disable_http2_serving: Annotated[bool | None, _HIDDEN, _HTTP2] = None
    http2_max_streams_per_connection: Annotated[int | None, _HIDDEN, _HTTP2] = None
    permit_address_sharing: Annotated[bool | None, _HIDDEN, _Noted("it is always on")] = None
    kube_api_content_type: Annotated[str | None, _HIDDEN, _Noted("requests are JSON")] = None
    requestheader_allowed_names: Annotated[str | None, _HIDDEN, _FRONT_PROXY] = None
    requestheader_client_ca_file: Annotated[str | None, _HIDDEN, _FRONT_PROXY] = None
    requestheader_extra_headers_prefix: Annotated[str | None, _HIDDEN, _FRONT_PROXY] = None
    requestheader_group_headers: Annotated[str | None, _HIDDEN, _FRONT_PROXY] = None
    requestheader_uid_headers: Annotated[str | None, _HIDDEN, _FRONT_PROXY] = None
    requestheader_username_headers: Annotated[str | None, _HIDDEN, _FRONT_PROXY] = None
    show_hidden_metrics_for_version: Annotated[str | None, _HIDDEN, _Noted("none is hidden")] = None
    log_flush_frequency: Annotated[str | None, _HIDDEN, _UNBUFFERED] = None
    log_json_info_buffer_size: Annotated[str | None, _HIDDEN, _UNBUFFERED] = None
    log_text_info_buffer_size: Annotated[str | None, _HIDDEN, _UNBUFFERED] = None
    vmodule: Annotated[str | None, _HIDDEN, _Noted("it names Go source files; use -v")] = None

    allow_metric_labels: Annotated[str | None, _HIDDEN, _LABELS] = None
    allow_metric_labels_manifest: Annotated[str | None, _HIDDEN, _LABELS] = None
    tls_sni_cert_key: Annotated[
        str | None, _HIDDEN, _Refused("one certificate is served; give it every name")
    ] = None

    def notes(self) -> Iterator[str]:
        """A note on each flag that has no effect."""
        for flag, verdict, value in self._verdicts():
            if isinstance(verdict, _Noted) and value is not None:
                yield f"{flag} has no effect: {verdict.why}"
        if self.config and (self.kube_api_qps, self.kube_api_burst) != (None, None):
            yield "--kube-api-qps and --kube-api-burst have no effect with --config"
        for name in Emulation.of_flags(None, self.feature_gates).gates:
            if name not in GATES and name not in _FIXED_GATES:
                yield f"the feature gate {name} has no effect: no decision depends on it"

    def emulation(self) -> Emulation:
        """A control plane often has one list of gates, so those of other programs are let by."""
        asked = Emulation.of_flags(next(reversed(self.emulated_version), None), self.feature_gates)
        for name, on in asked.gates.items():
            if _FIXED_GATES.get(name, on) is not on:
                raise InputError(
                    f"--feature-gates: {name}={str(on).lower()} would change decisions or "
                    "elections in a way that bayplan does not implement"
                )
        return Emulation(asked.version, {n: on for n, on in asked.gates.items() if n in GATES})

    def check(self) -> None:
        """Raise for what is refused."""
        for flag, verdict, value in self._verdicts():
            if isinstance(verdict, _Refused) and value:
                raise InputError(f"{flag} is not supported: {verdict.why}")
        if not 0 <= self.secure_port <= 65535:
            raise InputError(f"--secure-port {self.secure_port} must be from 0 to 65535")
        if self.pod_max_in_unschedulable_pods_duration <= 0:
            raise InputError("--pod-max-in-unschedulable-pods-duration must be positive")
        if bool(self.tls_cert_file) != bool(self.tls_private_key_file):
            raise InputError("give both --tls-cert-file and --tls-private-key-file, or neither")
        if self.context == "":  # An unset variable must not pick a cluster.
            raise InputError("--context cannot be empty")
        if self.policy_config_file and self.policy_configmap:
            raise InputError("give --policy-config-file or --policy-configmap, not both")
        if (emulation := self.emulation()).version is not None:
            emulation.choose()

    def _verdicts(self) -> Iterator[tuple[str, object, object]]:
        for field in fields(self):
            flag, verdict = f"--{field.name.replace('_', '-')}", get_args(field.type)[-1]
            yield flag, verdict, getattr(self, field.name)


# Gates that change kube-scheduler's decisions or elections, and the only value that bayplan has.
_FIXED_GATES = {
    "AllAlpha": False,
    "AllBeta": None,  # Some beta gates are on and some off, so it changes one either way.
    "CSIMigrationPortworx": True,
    "CompositePodGroup": False,
    "CoordinatedLeaderElection": False,
    "GangScheduling": False,
    "InPlacePodVerticalScalingSchedulerPreemption": False,
    "MatchLabelKeysInPodTopologySpread": True,
    "NodeInclusionPolicyInPodTopologySpread": True,
    "PodGroupPreemptionPolicy": False,
    "SidecarContainers": True,
    "VolumeAttributesClass": True,
    "VolumeCapacityPriority": False,
    "WorkloadAwarePreemption": False,
}
