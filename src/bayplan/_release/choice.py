"""Which release to decide as: the one that is asked for, or else the one that the input shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from bayplan._errors import InputError

from .release import DEFAULT_RELEASE, Release, minor_version, nearest_release
from .table import VERSIONS

VersionSource = Literal["requested", "server", "snapshot", "kubelets", "default"]

# As Go reads a boolean.
_BOOLEANS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}
_REASONS = {
    "requested": "{} was asked for",
    "server": "the API server runs {}",
    "snapshot": "the snapshot was taken on {}",
    "kubelets": "the newest kubelet runs {}",
    "default": "the default, as the input gives no version",
}


class Choice(NamedTuple):
    release: Release
    source: VersionSource
    reason: str
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        gates = ", ".join(f"{name}={str(on).lower()}" for name, on in self.release.gates)
        name = f"Kubernetes {self.release.version}{gates and f' with {gates}'}"
        is_exact = self.source == "requested" and not self.warnings
        return f"{name}, as asked" if is_exact else f"{name}: {self.reason}"


@dataclass(frozen=True)
class Emulation:
    """What `--emulated-version` and `--feature-gates` ask for."""

    version: str | None = None
    gates: Mapping[str, bool] = field(default_factory=dict)

    @staticmethod
    def of_flags(version: str | None, gates: Iterable[str]) -> "Emulation":
        """As kube-scheduler takes them: `kube=1.36` and `kube:A=true,B=false` too."""
        parsed = {}
        for pair in filter(str.strip, ",".join(gates).split(",")):
            name, _, value = map(str.strip, pair.partition("="))
            if value not in _BOOLEANS:
                raise InputError(f"--feature-gates {pair!r}: write NAME=true or NAME=false")
            parsed[name.removeprefix("kube:")] = _BOOLEANS[value]
        return Emulation(version and version.removeprefix("kube="), parsed)

    def choose(self, server: str = "", snapshot: str = "", kubelets: Iterable[str] = ()) -> Choice:
        """No kubelet may be newer than its control plane, so the newest is the best guess."""
        if self.version is not None:
            return self._choice("requested", self.version)
        newest = max(sorted(kubelets), key=lambda each: minor_version(each) or (), default="")
        shown: dict[VersionSource, str] = {
            "server": server,
            "snapshot": snapshot,
            "kubelets": newest,
        }
        for source, version in shown.items():
            if minor_version(version):
                return self._choice(source, version)
        return self._choice("default", DEFAULT_RELEASE.version)

    def _choice(self, source: VersionSource, version: str) -> Choice:
        release = nearest_release(version).with_gates(self.gates)
        reason = _REASONS[source].format(version)
        if minor_version(version) == minor_version(release.version):
            return Choice(release, source, reason)
        warning = (
            f"{reason}, but bayplan knows only Kubernetes {VERSIONS[0]} to {VERSIONS[-1]}: "
            f"it decides as {release.version} does, and the cluster may decide otherwise"
        )
        return Choice(release, source, reason, (warning,))
