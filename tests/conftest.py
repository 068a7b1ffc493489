"""Real control planes for live tests, and the settings of property tests."""

import os
import sys
from contextlib import ExitStack
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from tools.binaries import RELEASE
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

# On any earlier Python, CEL is a dependency of the tests and they fail without it.
NO_CEL = sys.version_info >= (3, 15) and find_spec("cel_expr_python") is None
NO_CEL_REASON = "CEL has no wheel for this Python"
collect_ignore = ["devices/test_selectors.py"] if NO_CEL else []  # it imports CEL itself


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "kubernetes_binaries" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.live)
        if NO_CEL and "devices" in item.location[0]:
            item.add_marker(pytest.mark.skip(NO_CEL_REASON))


@pytest.fixture
def needs_cel():
    if NO_CEL:
        pytest.skip(NO_CEL_REASON)


def require_binaries(release):
    try:
        binary("etcd", release)
        binary("kube-apiserver", release)
    except BinaryUnavailable as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI must run the live tests: {error}", pytrace=False)
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def kubernetes_binaries():
    require_binaries(RELEASE)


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

        def start(*args, release=RELEASE, **kwargs):
            require_binaries(release)
            return stack.enter_context(ControlPlane(*args, release=release, **kwargs))

        yield start
