"""`bayplan nodes`."""

import logging
from typing import Annotated

from cyclopts import Parameter

from bayplan._cli.options import PathText
from bayplan._errors import InputError

log = logging.getLogger(__name__)

_PLAIN = Parameter(negative="", show_default=False)
_FILES = Parameter(alias="-f", metavar="PATH", allow_leading_hyphen=True)


def nodes(
    *,
    filename: Annotated[tuple[PathText, ...], _PLAIN, _FILES] = (),
    from_host: Annotated[bool, _PLAIN] = False,
    no_taint: Annotated[bool, _PLAIN] = False,
    kubeconfig: Annotated[PathText | None, Parameter(metavar="FILE")] = None,
    context: Annotated[str | None, Parameter(metavar="NAME")] = None,
    emulated_version: Annotated[str | None, Parameter(metavar="VERSION")] = None,
    feature_gates: Annotated[tuple[str, ...], _PLAIN, Parameter(metavar="LIST")] = (),
) -> int:
    """Give a real API server simulated nodes until interrupted, and then remove them.

    Parameters
    ----------
    filename
        A file or folder with NodePools, or - for standard input. May be repeated.
    from_host
        Add one node, host-0, that is the size of this machine.
    no_taint
        Leave out the taint bayplan/simulated, so that any pod may land on the nodes.
    kubeconfig
        Instead of $KUBECONFIG or ~/.kube/config.
    context
        Instead of the kubeconfig's current context.
    emulated_version
        The release that the kubelets report, such as 1.33. The default is the server's.
    feature_gates
        NAME=BOOL pairs. NodeDeclaredFeatures changes what the nodes report.
    """
    from bayplan import _logs as logs
    from bayplan._kube.credentials import Credentials
    from bayplan._kube.kubeconfig import find_target
    from bayplan._live.nodes.daemon import run
    from bayplan._live.nodes.host import host_pool
    from bayplan._manifests.catalog import Catalog
    from bayplan._manifests.field_checks import check_manifests
    from bayplan._manifests.inventory import Inventory
    from bayplan._manifests.manifest import Warnings
    from bayplan._manifests.nodepool import pools_in
    from bayplan._release import Emulation

    if "" in (kubeconfig, context):  # An unset variable must not pick a cluster.
        raise InputError("--kubeconfig and --context cannot be empty")
    emulation = Emulation.of_flags(emulated_version, feature_gates)
    given = Inventory(Catalog(()), "default", (), Warnings())
    given.read(filename)
    check_manifests(given)
    pools = pools_in(given)
    if from_host:
        if (host := host_pool()).name in pools:
            raise InputError(f"--from-host makes a pool named {host.name}: rename the other one")
        pools[host.name] = host
    if filename and not pools:
        raise InputError(f"there is no NodePool in {', '.join(filename)}")
    if not any(pool.spec.count for pool in pools.values()):
        raise InputError("there are no nodes to register: give a NodePool with -f, or --from-host")
    logs.configure(0, as_json=False)
    for pool in pools.values():
        pool.warn(given.warnings)
    for warning in given.warnings.lines():
        log.warning("%s", warning)
    credentials = Credentials(find_target(kubeconfig or "", context or ""))
    return run(list(pools.values()), credentials, emulation, tainted=not no_taint)
