"""What `import bayplan` gives, and what it costs."""

import subprocess
import sys

import pytest

import bayplan
import bayplan.testing

RELEASED = {
    bayplan: """
        MAX_SCORE NODE POD SKIP ApiError Candidate Change Cycle Event Explanation Handle InputError
        Kind Node NodeObject Nodes Nominate Object ObjectMeta Only Placement Plugin Pod PodSelector
        Reject Result SchedulingError Scores Simulation Skip Store Verdict Wait WaitingPod
        amount
    """,
    bayplan.testing: "GPU Sandbox node nodes pod pods profile",
}


@pytest.mark.parametrize("module", RELEASED)
def test_no_public_name_has_gone(module):
    assert set(module.__all__) >= set(RELEASED[module].split())
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_private_names_do_not_leak():
    with pytest.raises(AttributeError, match="no attribute 'Cluster'"):
        bayplan.Cluster  # noqa: B018


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "bayplan", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "bayplan.cli" in imports
    assert " numpy\n" not in imports
