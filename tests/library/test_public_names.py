"""What `import bayplan` gives, and what it costs."""

import ast
import subprocess
import sys
from pathlib import Path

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


def test_the_extra_plugins_and_the_examples_import_only_public_names():
    plugins = Path(bayplan.__file__).with_name("_plugins")
    examples = Path(__file__).parents[2] / "examples"
    files = [*plugins.glob("coscheduling/*.py"), plugins / "resource_strategy.py"]
    imported = {
        alias.name
        for file in [*files, *examples.rglob("*.py")]
        for line in ast.walk(ast.parse(file.read_text()))
        if isinstance(line, ast.ImportFrom) and (line.module or "").startswith("bayplan")
        for alias in line.names
    }
    assert "Reject" in imported
    assert imported <= {*bayplan.__all__, "testing", *bayplan.testing.__all__}
