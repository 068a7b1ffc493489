from contextlib import ExitStack

import pytest

from tests.extenders.service import Service


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda **verbs: stack.enter_context(Service(**verbs))
