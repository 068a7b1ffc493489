"""One release of Kubernetes, with the feature gates that were set on it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from bayplan._errors import InputError
from bayplan._wording import did_you_mean

from .table import DEFAULT_VERSION, FEATURES, GATES, VERSIONS


@dataclass(frozen=True)
class Release:
    """The release whose kube-scheduler bayplan follows."""

    version: str
    """A minor release, such as "1.36"."""
    gates: tuple[tuple[str, bool], ...] = ()
    """The gates that are set otherwise than by default."""

    def has(self, name: str) -> bool:
        """Whether a behaviour or feature gate is on. Ask once, in a plugin's `__init__`."""
        if name not in FEATURES:
            hint = did_you_mean(name, FEATURES)
            raise ValueError(f"there is no behaviour or feature gate {name!r}{hint}")
        return dict(self.gates).get(name, self.version in FEATURES[name].versions)

    def with_gates(self, gates: Mapping[str, bool]) -> "Release":
        """A gate may always be set to its default, and otherwise only if bayplan can follow."""
        changed = {}
        for name, on in (dict(self.gates) | dict(gates)).items():
            if name not in GATES:
                hint = did_you_mean(name, GATES, 0.8)
                raise InputError(f"bayplan does not implement the feature gate {name}{hint}")
            if on != (self.version in GATES[name].versions):
                if self.version not in GATES[name].switchable:
                    raise InputError(
                        f"bayplan cannot turn {'on' if on else 'off'} the feature gate {name} "
                        f"in Kubernetes {self.version}"
                    )
                changed[name] = on
        return replace(self, gates=tuple(sorted(changed.items())))


DEFAULT_RELEASE = Release(DEFAULT_VERSION)


def minor_version(text: str) -> tuple[int, int] | None:
    """(1, 33) for `1.33`, `v1.33.4` or `v1.33.4-eks-abc`."""
    found = re.fullmatch(r"v?([0-9]{1,4})\.([0-9]{1,4})([.+-].*)?", text.strip())
    return (int(found[1]), int(found[2])) if found else None


def nearest_release(text: str) -> Release:
    """The release of a version such as `v1.33.4-eks-abc`, or the nearest that bayplan knows."""
    if (wanted := minor_version(text)) is None:
        raise InputError(f"{text!r} is not a version of Kubernetes, such as {DEFAULT_VERSION}")
    reached = [each for each in VERSIONS if (minor_version(each) or ()) <= wanted]
    return Release(reached[-1] if reached else VERSIONS[0])
