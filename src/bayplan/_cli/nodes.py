"""`bayplan nodes`."""

import logging
from typing import Annotated

from bayplan._errors import InputError

from .options import FILES, Context, EmulatedVersion, FeatureGates, Kubeconfig, PathText, target_of

log = logging.getLogger(__name__)


def nodes(
    *,
    filename: Annotated[tuple[PathText, ...], FILES] = (),
    from_host: bool = False,
    no_taint: bool = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    emulated_version: EmulatedVersion = None,
    feature_gates: FeatureGates = (),
) -> int:
    """Give a real API server simulated nodes until interrupted, and then remove them.

    For example:
      bayplan nodes -f pools.yaml --context test

    Parameters
    ----------
    filename
        A file or folder with NodePools, or - for standard input. May be repeated.
    from_host
        Add one node, host-0, that is the size of this machine.
    no_taint
        Leave out the taint bayplan/simulated, so that any pod may land on the nodes.
    """
    from bayplan import _logs as logs
    from bayplan._kube.credentials import Credentials
    from bayplan._live.nodes.daemon import run
    from bayplan._live.nodes.host import host_pool
    from bayplan._manifests.catalog import Catalog
    from bayplan._manifests.field_checks import check_manifests
    from bayplan._manifests.inventory import Inventory
    from bayplan._manifests.manifest import Warnings
    from bayplan._manifests.nodepool import pools_in
    from bayplan._release import Emulation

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
    credentials = Credentials(target_of(kubeconfig, context))
    return run(list(pools.values()), credentials, emulation, tainted=not no_taint)
