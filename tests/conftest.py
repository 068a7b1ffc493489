"""Real control planes for live tests, and the settings of property tests."""

import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tools.controlplane import BinaryUnavailable, ControlPlane, binary

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=2000
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "kubernetes_binaries" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.live)


@pytest.fixture(scope="session")
def kubernetes_binaries():
    try:
        binary("etcd")
        binary("kube-apiserver")
    except BinaryUnavailable as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI must run the live tests: {error}", pytrace=False)
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def _shared_plane(kubernetes_binaries):
    with ControlPlane() as shared:
        yield shared


@pytest.fixture
def plane(_shared_plane):
    """This worker's control plane. What the test creates or spawns is removed afterwards."""
    yield _shared_plane
    _shared_plane.reset()


@pytest.fixture
def fresh_plane(kubernetes_binaries):
    """Starts control planes of the test's own, given `ControlPlane`'s arguments.

    Each takes seconds: use it for server flags, or to change the server's own objects.
    """
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(ControlPlane(*args, **kwargs))
