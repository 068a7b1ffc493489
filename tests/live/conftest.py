import pytest

from bayplan.live.credentials import Credentials
from bayplan.live.kubeconfig import find_target
from tests.live.builders import write_kubeconfig
from tests.live.proxy import Proxy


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
