"""These tests need the package registry, so `make installs` runs them, and `make test` does not."""

import pytest


@pytest.fixture(scope="session", autouse=True)
def _nothing_of_the_checkout():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        patch.setenv("UV_PYTHON_DOWNLOADS", "never")
        yield
