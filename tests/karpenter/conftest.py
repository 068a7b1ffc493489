import json

import pytest

from tests.karpenter.builders import TYPES
from tests.questions.conftest import _no_real_cluster, ask, bayplan, saved  # noqa: F401


@pytest.fixture
def types_file(tmp_path):
    (path := tmp_path / "types.json").write_text(json.dumps(TYPES))
    return path


@pytest.fixture
def grow(ask, types_file):  # noqa: F811
    """Runs a command with the autoscaler on and the instance types of `builders`."""

    def run(command, *objects):
        return ask(f"{command} --autoscale --instance-types {types_file}", *objects)

    return run
