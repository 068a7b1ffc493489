import json
import subprocess
import sys

import pytest

from bayplan._config import load_configuration
from bayplan._documents import parse_documents
from tests.config.helpers import enabled_plugins, file, kube_scheduler
from tests.config.test_policy import CUSTOM, policy


def bayplan_config(*arguments, stdin=None):
    return subprocess.run(
        [sys.executable, "-m", "bayplan", "config", *map(str, arguments)],
        input=json.dumps(stdin),
        capture_output=True,
        text=True,
    )


def test_with_no_file_it_prints_the_defaults():
    done = bayplan_config("-o", "json")
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == load_configuration().document()


def test_text_that_looks_like_another_type_stays_text():
    given = file(profiles=[{"schedulerName": name} for name in ("y", "1e3", "0o7", "null")])
    (printed,) = parse_documents(bayplan_config("-", stdin=given).stdout.encode(), "output")
    assert printed == load_configuration(given).document()


def test_bad_input_is_one_message_and_status_2(tmp_path):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(file(parallelism=0)))
    done = bayplan_config("--config", path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "bad.json: parallelism" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_control_character_in_a_key_does_not_reach_the_terminal():
    done = bayplan_config("-", stdin=file(**{"\x1b[2J": 1}))
    assert "unknown field" in done.stderr
    assert "\x1b" not in done.stderr


def test_it_warns_of_plugins_that_kube_scheduler_lacks():
    done = bayplan_config("--policy-config-file=-", stdin=policy(NodePreferAvoidPodsPriority=10000))
    assert done.returncode == 0
    assert "kube-scheduler has no NodePreferAvoidPods" in done.stderr


@pytest.mark.usefixtures("kubernetes_binaries")
@pytest.mark.parametrize("given", [file(), file("v1beta1"), CUSTOM])
def test_kube_scheduler_accepts_the_output(given):
    printed = bayplan_config("-", stdin=given).stdout
    assert kube_scheduler(printed).enabled == enabled_plugins(
        load_configuration(given, convert=True)
    )
