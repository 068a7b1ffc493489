"""pipx and uv install it from a folder, a wheel and a git URL, and it does its main job."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests import manual
from tests.install import main_job
from tests.manual import ROOT
from tools.binaries import newest_python

# pipx would hand the work to uv if it found one. Compiling every module takes half of pip's time.
INSTALLERS = {
    "pipx": ["pipx", "install", "--backend=pip", "--pip-args=--no-compile"],
    "uv": ["uv", "tool", "install"],
}


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """It is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def git_url(tmp_path_factory):
    """Of a new repository, so that it has the edits that are not committed yet."""
    folder = tmp_path_factory.mktemp("repository")
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    git = ["git", f"--git-dir={folder}/.git", "-c", "user.name=test", "-c", "user.email="]
    for step in ("add --all", "commit --quiet --no-gpg-sign --no-verify --message=test"):
        subprocess.run([*git, f"--work-tree={ROOT}", *step.split()], cwd=ROOT, check=True)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Installs with no pins, as a user does. Returns a function that runs what was installed."""
    shared = tmp_path_factory.mktemp("pipx-shared")

    def install(installer, source, interpreter=sys.executable):
        home = tmp_path_factory.mktemp("user")
        places = {
            "PATH": manual.PATH,
            **dict.fromkeys(["PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"], home / "bin"),
            **dict.fromkeys(["PIPX_HOME", "UV_TOOL_DIR"], home / "tools"),
            **dict.fromkeys(["PIPX_MAN_DIR", "PIPX_COMPLETION_DIR"], home / "share"),
            "PIPX_SHARED_LIBS": shared,
        }
        argv = [*INSTALLERS[installer], "--python", interpreter, source]
        subprocess.run(argv, cwd=ROOT, env=os.environ | places, check=True)
        main_job.write_input(home)

        def run(*args, program="bayplan", **variables):
            argv, env = [home / "bin" / program, *args], os.environ | variables
            return subprocess.run(argv, cwd=home, env=env, capture_output=True, text=True)

        return run

    return install


@pytest.fixture(scope="session")
def installed(install, wheel):
    return install("uv", wheel, newest_python())


@pytest.mark.parametrize("installer", INSTALLERS)
def test_from_the_folder_with_the_extra(install, installer):
    run = install(installer, ".[dra]")
    main_job.answers_about_the_demo(run)
    main_job.selects_devices(run)


@pytest.mark.parametrize("installer", INSTALLERS)
def test_from_a_git_url(install, installer, git_url):
    main_job.answers_about_the_demo(install(installer, git_url))


def test_from_the_wheel_with_pipx(install, wheel):
    main_job.answers_about_the_demo(install("pipx", wheel))


def test_from_the_wheel_with_uv_on_the_newest_python(installed):
    main_job.answers_about_the_demo(installed)


def test_the_wheel_has_every_file_of_the_package(wheel):
    source = ROOT / "src/bayplan"
    files = [each for each in source.rglob("*") if each.is_file() and each.suffix != ".pyc"]
    wanted = {str(each.relative_to(source.parent)) for each in files}
    assert "bayplan/py.typed" in wanted
    assert wanted - set(zipfile.ZipFile(wheel).namelist()) == set()


def test_it_prints_in_a_locale_that_has_only_ascii(installed):
    run = installed("simulate", "-f", "demo", PYTHONIOENCODING="ascii")
    assert (run.returncode, run.stderr) == (1, "")
    assert "1 of 24 pods" in run.stdout


@pytest.mark.parametrize("program", ["bayplan", "kubectl-bayplan"])
def test_it_knows_its_version(installed, wheel, program):
    assert installed("--version", program=program).stdout.strip() == wheel.name.split("-")[1]


def test_bash_completes_commands_and_flags(installed):
    def complete(*words):
        ask = f"COMP_WORDS=({' '.join(words)}); COMP_CWORD={len(words) - 1}; "
        ask += '$(complete -p bayplan | sed "s/.*-F \\([^ ]*\\).*/\\1/"); echo "${COMPREPLY[@]}"'
        return subprocess.check_output(["bash", "-c", f"{script}\n{ask}"], text=True).split()

    script = installed("completion", "bash").stdout
    assert complete("bayplan", "sim") == ["simulate"]
    assert complete("bayplan", "drain", "--sel") == ["--selector"]
