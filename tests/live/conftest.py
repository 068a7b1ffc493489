import pytest

from bayplan._kube.credentials import Credentials
from bayplan._kube.kubeconfig import find_target
from tests.live.builders import write_kubeconfig
from tests.live.proxy import Proxy
from tests.live.running import BAYPLAN, OPEN_METRICS, Running, configuration


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as running:
        yield running


@pytest.fixture
def credentials(plane, proxy, tmp_path):
    """An admin's, through the proxy."""
    user = {"token": plane.tokens["admin"]}
    path = write_kubeconfig(tmp_path / "admin", proxy.url, proxy.certificate, user)
    return Credentials(find_target(str(path)))


@pytest.fixture
def launch(plane, proxy, tmp_path):
    """Starts `bayplan run` behind the proxy, with the stock scheduler's rights.

    Keyword arguments go into its configuration. `scale` shortens its deadlines.
    """
    started = []
    user = {"token": plane.tokens["scheduler"]}
    kubeconfig = write_kubeconfig(tmp_path / "scheduler", proxy.url, proxy.certificate, user)

    def start(*flags, until="scheduling for", scale=1, **fields):
        argv = [BAYPLAN, "run", "-v=2", OPEN_METRICS, f"--cert-dir={plane.dir / 'serving'}", *flags]
        env = {"BAYPLAN_DEADLINE_SCALE": str(scale)}
        started.append(Running(plane, argv, configuration(kubeconfig, **fields), env))
        return started[-1].wait_for_log("serving HTTPS").wait_for_log(until)

    yield start
    for each in started:
        each.process.kill()
        print(each.log[-6000:])
    for resource in ("pods", "events"):  # far quicker than the one by one of `reset`
        plane.call("DELETE", f"/api/v1/namespaces/default/{resource}?gracePeriodSeconds=0")
