from tests.questions.conftest import _no_real_cluster, ask, bayplan, saved  # noqa: F401
