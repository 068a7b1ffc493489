"""The configuration that `bayplan run` goes by: the file, with the flags laid over it."""

import asyncio
import dataclasses
import logging
from typing import Any

import msgspec

from bayplan._config import (
    ClientConnection,
    Configuration,
    Configure,
    LeaderElection,
    provisional,
    read_configuration,
)
from bayplan._config.schema import DEFAULT_SCHEDULER
from bayplan._errors import ApiError, InputError
from bayplan._kube import Client, Credentials, find_target, path_of
from bayplan._objects import Doc, Kind

from .flags import Flags

log = logging.getLogger(__name__)

_CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")


def read(flags: Flags) -> Configure:
    configure = _read(flags, flags.policy_config_file or None)
    if flags.policy_configmap:
        policy = asyncio.run(_fetch_policy(flags, credentials_for(flags, configure)))
        configure = _read(flags, policy)
    return configure


def credentials_for(flags: Flags, configure: Configure) -> Credentials:
    """They are needed to ask the server for its release, so any release will do to find them."""
    kubeconfig = provisional(configure, flags.emulation()).client_connection.kubeconfig
    return Credentials(find_target(kubeconfig, flags.context or "", flags.master))


def log_notes(flags: Flags, configuration: Configuration) -> None:
    for note in (*flags.notes(), *_notes_on(configuration)):
        log.info("%s", note)
    if warning := _lease_warning(configuration):
        log.warning("%s", warning)


def _notes_on(configuration: Configuration) -> list[str]:
    """A note on each setting in the file that has no effect."""
    notes, connection = list(configuration.warnings), configuration.client_connection
    if configuration.file.parallelism != type(configuration.file)().parallelism:
        notes.append("parallelism has no effect: each plugin works on all nodes at once")
    usual = (ClientConnection().content_type, "application/json")
    if connection.content_type not in usual or connection.accept_content_types:
        notes.append("clientConnection's content types have no effect: requests are JSON")
    return notes


def _lease_warning(configuration: Configuration) -> str | None:
    """kube-scheduler's lease and its profile name should be taken over together, or not at all."""
    election, stock = configuration.leader_election, LeaderElection()
    lease = f"{stock.resource_namespace}/{stock.resource_name}"
    own = f"{election.resource_namespace}/{election.resource_name}"
    takes_lease = election.leader_elect and own == lease
    takes_pods = any(profile.name == DEFAULT_SCHEDULER for profile in configuration.profiles)
    if takes_pods and not takes_lease:
        return (
            f"the profile {DEFAULT_SCHEDULER} runs without the lease {lease}: if kube-scheduler "
            "is running, both will place the same pods. To run beside it, set another schedulerName"
        )
    if takes_lease and not takes_pods:
        return (
            f"the lease {lease} is kube-scheduler's, but no profile is named {DEFAULT_SCHEDULER}: "
            "only one of the two will schedule. To run beside it, set leaderElection.resourceName"
        )
    return None


def _read(flags: Flags, policy: str | dict[str, Any] | None) -> Configure:
    configure = read_configuration(flags.config or None, plugins=flags.plugin, policy=policy)
    return lambda release: _under_flags(flags, configure(release))


def _under_flags(flags: Flags, loaded: Configuration) -> Configuration:
    kubeconfig = loaded.client_connection.kubeconfig or flags.kubeconfig
    connection: dict[str, Any] = {"kubeconfig": kubeconfig}
    if not flags.config:
        if (flags.kube_api_burst or 0) < 0:
            raise InputError("--kube-api-burst must not be negative")
        connection |= {"qps": flags.kube_api_qps, "burst": flags.kube_api_burst}
    election = {
        "leader_elect": flags.leader_elect,
        "lease_duration": flags.leader_elect_lease_duration,
        "renew_deadline": flags.leader_elect_renew_deadline,
        "retry_period": flags.leader_elect_retry_period,
        "resource_lock": flags.leader_elect_resource_lock,
        "resource_name": flags.leader_elect_resource_name,
        "resource_namespace": flags.leader_elect_resource_namespace,
    }
    try:
        leader_election = _overlaid(loaded.leader_election, election)
    except ValueError as error:
        raise InputError(f"--leader-elect flags: {error}") from None
    return dataclasses.replace(
        loaded,
        client_connection=_overlaid(loaded.client_connection, connection),
        leader_election=leader_election,
    )


def _overlaid(section: msgspec.Struct, values: dict[str, Any]) -> Any:
    """A new section with these values, so that its checks run. None leaves a value as it is."""
    given = {name: value for name, value in values.items() if value is not None}
    return type(section)(**msgspec.structs.asdict(section) | given)


async def _fetch_policy(flags: Flags, credentials: Credentials) -> Doc:
    namespace, name = flags.policy_configmap_namespace, flags.policy_configmap
    async with Client(credentials) as client:
        try:
            return await client.call(Doc, "GET", path_of(_CONFIG_MAP, namespace, name))
        except ApiError as error:
            raise InputError(f"--policy-configmap {namespace}/{name}: {error}") from None
