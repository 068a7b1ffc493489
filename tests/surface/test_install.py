"""The wheel, built from the sdist, does the main job outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

import bayplan

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """Runs a command in an environment that has the wheel, and borrows only its dependencies."""
    home = tmp_path_factory.mktemp("user")
    venv.create(home / "env", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "env/bin/python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", wheel], check=True)
    (packages,) = home.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copytree(ROOT / "examples/demo", home / "demo")

    def run(program, *args, **variables):
        argv, env = [home / "env/bin" / program, *args], os.environ | variables
        return subprocess.run(argv, cwd=home, env=env, capture_output=True, text=True)

    assert run("python", "-c", "import bayplan; print(bayplan)").stdout.count(str(home)) == 1
    return run


def test_the_wheel_has_every_file_of_the_package(wheel):
    source = Path(bayplan.__file__).parent
    files = [each for each in source.rglob("*") if each.is_file() and each.suffix != ".pyc"]
    wanted = {str(each.relative_to(source.parent)) for each in files}
    assert "bayplan/py.typed" in wanted
    assert wanted - set(zipfile.ZipFile(wheel).namelist()) == set()


@pytest.mark.parametrize("program", ["bayplan", "kubectl-bayplan"])
def test_it_simulates(installed, program):
    result = json.loads(installed(program, "simulate", "-f", "demo", "-o", "json").stdout)
    assert (result["summary"]["scheduled"], result["summary"]["unschedulable"]) == (23, 1)


def test_it_draws_the_page(installed):
    page = installed("bayplan", "simulate", "-f", "demo", "-o", "html").stdout
    assert "<style" in page
    assert "highmem-1" in page


def test_it_prints_in_a_locale_that_has_only_ascii(installed):
    run = installed("bayplan", "simulate", "-f", "demo", PYTHONIOENCODING="ascii")
    assert (run.returncode, run.stderr) == (1, "")
    assert "1 of 24 pods" in run.stdout


def test_it_knows_its_version(installed, wheel):
    assert installed("bayplan", "--version").stdout.strip() == wheel.name.split("-")[1]


def test_bash_completes_commands_and_flags(installed):
    def complete(*words):
        ask = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}; "
        ask += '$(complete -p bayplan | sed "s/.*-F \\([^ ]*\\).*/\\1/"); echo "${COMPREPLY[@]}"'
        return subprocess.check_output(["bash", "-c", f"{script}\n{ask}"], text=True).split()

    script = installed("bayplan", "completion", "bash").stdout
    assert complete("bayplan", "sim") == ["simulate"]
    assert complete("bayplan", "drain", "--sel") == ["--selector"]
