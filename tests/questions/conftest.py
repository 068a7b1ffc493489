import json
from itertools import count
from typing import NamedTuple

import pytest

from bayplan._cli import main


class Reply(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _no_real_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture
def saved(tmp_path):
    """Writes objects, or lists of them, to a new file."""
    serials = count()

    def save(*objects):
        path = tmp_path / f"input-{next(serials)}.json"
        flat = [o for each in objects for o in (each if isinstance(each, list) else [each])]
        path.write_text("\n".join(map(json.dumps, flat)))
        return str(path)

    return save


@pytest.fixture
def bayplan(capsys):
    def run(*argv):
        status = main([str(arg) for arg in argv])
        return Reply(status, *capsys.readouterr())

    return run


@pytest.fixture
def ask(bayplan, saved):
    """Runs a command on some objects, for JSON unless it names another format."""

    def run(command, *objects):
        output = [] if " -o " in command else ["-o", "json"]
        return bayplan(*command.split(), *output, "-f", saved(*objects))

    return run
