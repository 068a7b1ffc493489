"""What `import bayplan` gives, and what it costs."""

import subprocess
import sys

import pytest

import bayplan
import bayplan.testing


def test_private_names_do_not_leak():
    with pytest.raises(AttributeError, match="no attribute 'Cluster'"):
        bayplan.Cluster  # noqa: B018


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "bayplan", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "bayplan._cli" in imports
    assert " numpy\n" not in imports
