"""Finds the programs that tests run, installing them from conda-forge on first use."""

from __future__ import annotations

import asyncio
import fcntl
import functools
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

VERSIONS = {"1.31": "1.31.4", "1.32": "1.32.3", "1.33": "1.33.4", "1.34": "1.34.3"}
RELEASE = "1.34"
NEWEST_PYTHON = "3.15"
CHANNEL = "conda-forge"


class BinaryUnavailable(RuntimeError):
    """A program is neither present nor installable."""


def binary(name: str, release: str = RELEASE) -> str:
    """The path of etcd, kubectl or a kube-* program."""
    version = VERSIONS[release]
    packages = (f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd")
    suffix = "" if release == RELEASE else f"_{release.replace('.', '_')}"
    return _program(name, f"KUBEBUILDER_ASSETS{suffix}", f"kubernetes-{version}", packages)


def newest_python() -> str:
    """Its usual build, which has the GIL."""
    packages = (
        f"python={NEWEST_PYTHON}",
        f"python_abi[build=*_cp{NEWEST_PYTHON.replace('.', '')}]",
    )
    name = f"python{NEWEST_PYTHON}"
    return _program(name, "NEWEST_PYTHON_FOLDER", f"python-{NEWEST_PYTHON}", packages)


def bubblewrap() -> str:
    return _program("bwrap", "BUBBLEWRAP_FOLDER", "bubblewrap", ("bubblewrap",))


def _program(name: str, variable: str, prefix: str, packages: tuple[str, ...]) -> str:
    """From the folder that `variable` names, or else from `packages`."""
    folder = os.environ.get(variable) or _installed(cache_folder() / prefix, packages)
    if isinstance(folder, Exception):
        raise BinaryUnavailable(
            f"cannot install {', '.join(packages)} from {CHANNEL}: {folder}. "
            f"Set {variable} to a folder that holds their programs."
        )
    path = shutil.which(name, path=folder)
    if path is None:
        raise BinaryUnavailable(f"{name} is not in {folder}")
    return path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bayplan")


@functools.cache
def _installed(prefix: Path, packages: tuple[str, ...]) -> Path | Exception:
    """A failure is returned so that it is cached too: every live test would wait for it again."""
    cache, complete = prefix.parent, prefix / "complete"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # pytest workers all get here at once
            if not complete.exists():
                print(f"Installing {', '.join(packages)} into {prefix}", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
                    thread.submit(asyncio.run, _install(packages, prefix, cache)).result()
                complete.touch()
    except Exception as error:  # rattler's errors share no narrower base class
        return error
    return prefix / "bin"


async def _install(packages: tuple[str, ...], prefix: Path, cache: Path) -> None:
    import rattler

    records = await rattler.solve(
        [CHANNEL],
        packages,
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    try:
        if sys.argv[1:] == ["python"]:
            print(newest_python())
        else:
            print(Path(binary("kube-apiserver", *sys.argv[1:])).parent)
    except BinaryUnavailable as error:
        raise SystemExit(str(error)) from None
