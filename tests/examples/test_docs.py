"""The code in the plugin and library docs runs, and prints what they say."""

import inspect
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

import bayplan
from bayplan import testing
from bayplan.testing import Sandbox, node, pod
from tests import manual
from tools.controlplane import binary

ENV = os.environ | {"PATH": manual.PATH}


def run_python(page):
    names = {}
    for code in manual.blocks(page, "python"):
        exec(code, names)
    return names


def test_the_library_page():
    assert len(run_python("library.md")["sim"].pending) == 0


def test_the_plugins_page():
    example = (manual.ROOT / "examples/pack_gpus.py").read_text()
    assert manual.blocks("plugins.md", "python")[0] in example
    freeze = {"apiVersion": "example.com/v1", "kind": "Freeze", "spec": {"reason": "audit"}}
    objects = node("n"), pod("web"), freeze | {"metadata": {"name": "winter"}}
    sim = Sandbox(objects, plugins=[run_python("plugins.md")["Freezes"]])
    assert sim.run().pods[0].message == "frozen: audit"
    sim.remove("Freeze", "winter")
    assert sim.step().node == "n"


def test_every_public_name_is_in_the_manual():
    text = manual.read("plugins.md") + manual.read("library.md")
    assert set(bayplan.__all__) - set(re.findall(r"\w+", text)) == set()


@pytest.mark.parametrize("name", ["Coscheduling", "ResourceStrategy"])
def test_the_profiles_on_the_batch_page_are_the_defaults(name):
    (text,) = [text for text in manual.blocks("batch.md", "yaml") if name in text]
    plugin = bayplan._plugins.BUILT_IN[name]
    assert Sandbox(config=yaml.safe_load(text)).plugin(plugin).args == plugin.Args()


def test_the_library_page_names_parameters_as_the_code_does():
    text = manual.read("library.md")
    public = {
        "Simulation": bayplan.Simulation,
        **{name: getattr(testing, name) for name in testing.__all__ if name != "GPU"},
    }
    methods = dict(inspect.getmembers(bayplan.Simulation, inspect.isfunction))
    before, _, after = text.partition("## bayplan.testing")
    checked = 0
    for part, functions in ((before, public | methods), (after, public)):
        for name, listed in re.findall(r"`(\w+)\(([^`()]*)\)(?: -> [^`]*)?`", part):
            if name in functions and not listed.startswith('"'):
                actual = [
                    each for each in inspect.signature(functions[name]).parameters if each != "self"
                ]
                named = re.findall(r"(?:^|, )\*?(\w+)", listed)
                assert named == actual[: len(named)], name
                checked += 1
    assert checked >= 18


def follow_page(page, folder, section=None):
    """Writes the page's files, and gives its commands with their output."""
    for name, text in manual.files(page, section).items():
        (folder / name).write_text(text)
    return manual.transcript(page, section)


def check_command(command, expected, folder, env):
    done = subprocess.run(shlex.split(command), cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    for line in expected.splitlines():
        assert line in done.stdout, command


def test_the_plugin_on_a_trace(tmp_path):
    ((command, expected),) = follow_page("replay.md", tmp_path, "Example: a plugin on a trace")
    check_command(command, expected, tmp_path, ENV)


def test_the_tutorial(plane, tmp_path):
    folder, site = tmp_path / "spot", tmp_path / "site"
    folder.mkdir()
    env = ENV | {
        "PATH": os.pathsep.join([str(Path(binary("kubectl")).parent), ENV["PATH"]]),
        "KUBECONFIG": str(plane.kubeconfig()),
        "KUBECACHEDIR": str(plane.dir / "kubectl"),
        # pip installs beside this environment, not into it, and builds with what is here.
        **dict.fromkeys(["PIP_TARGET", "PYTHONPATH"], str(site)),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this as `build_isolation = 0`
    }
    ran = []
    for command, expected in follow_page("tutorial.md", folder):
        argv = shlex.split(command)
        if argv[-1] == "&":
            in_folder = ["sh", "-c", 'cd "$0" && exec "$@"', str(folder), *argv[:-1]]
            plane.spawn("tutorial", in_folder, env)
        else:
            check_command(command, expected, folder, env)
            ran.append(argv[0])
    assert set(ran) == {"python", "bayplan", "kubectl"}
    assert plane.get("Pod", "web")["spec"]["nodeName"] == "cheap"
    assert (site / "spot.py").exists()
