"""Finds the real Kubernetes programs, installing them from conda-forge on first use."""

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
CHANNEL = "conda-forge"


class BinaryUnavailable(RuntimeError):
    """A Kubernetes program is neither present nor installable."""


def binary(name: str, release: str = RELEASE) -> str:
    """The path of etcd, kubectl or a kube-* program."""
    folder = os.environ.get(_variable(release)) or _installed(cache_folder(), release)
    if isinstance(folder, BinaryUnavailable):
        raise folder
    path = shutil.which(name, path=folder)
    if path is None:
        raise BinaryUnavailable(f"{name} is not in {folder}")
    return path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "bayplan")


def _variable(release: str) -> str:
    """It names a folder with the programs: KUBEBUILDER_ASSETS_1_31, or for RELEASE no suffix."""
    suffix = "" if release == RELEASE else f"_{release.replace('.', '_')}"
    return f"KUBEBUILDER_ASSETS{suffix}"


@functools.cache
def _installed(cache: Path, release: str) -> Path | BinaryUnavailable:
    """A failure is returned so that it is cached too: every live test would wait for it again."""
    version = VERSIONS[release]
    packages = (f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd")
    prefix = cache / f"kubernetes-{version}"
    complete = prefix / "complete"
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
        return BinaryUnavailable(
            f"cannot install {', '.join(packages)} from {CHANNEL}: {error}. "
            f"Set {_variable(release)} to a folder that holds their programs."
        )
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
        print(Path(binary("kube-apiserver", *sys.argv[1:])).parent)
    except BinaryUnavailable as error:
        raise SystemExit(str(error)) from None
