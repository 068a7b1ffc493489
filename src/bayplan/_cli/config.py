"""`bayplan config`: check a configuration, and print what it comes to."""

import json
from typing import Annotated, Literal

from cyclopts import Parameter

from bayplan._config import Configuration, load_configuration
from bayplan._config.defaults import default_plugins
from bayplan._documents.yaml_format import as_yaml
from bayplan._release import Emulation

from .options import FORMAT, EmulatedVersion, FeatureGates, PathText, Plugins, warn


def config(
    config: Annotated[PathText | None, Parameter(metavar="FILE", allow_leading_hyphen=True)] = None,
    *,
    policy_config_file: Annotated[PathText | None, Parameter(metavar="FILE")] = None,
    plugin: Plugins = (),
    emulated_version: EmulatedVersion = None,
    feature_gates: FeatureGates = (),
    output: Annotated[Literal["yaml", "json"], FORMAT] = "yaml",
) -> int:
    """Check a scheduler configuration and print it as v1, with the plugins at each point.

    For example:
      bayplan config scheduler.yaml
      bayplan config policy.json > scheduler.yaml

    It reads v1, v1beta1 to v1beta3, and a legacy Policy, also in a ConfigMap.

    Parameters
    ----------
    config
        A file, or - for standard input. Without it, the defaults are printed.
    policy_config_file
        A legacy Policy that supplies the plugins and extenders of CONFIG.
    """
    choice = Emulation.of_flags(emulated_version, feature_gates).choose()
    configuration = load_configuration(
        config, plugins=plugin, policy=policy_config_file, convert=True, release=choice.release
    )
    warn([*choice.warnings, *configuration.warnings, *_beyond_upstream(configuration)])
    document = configuration.document()
    if output == "json":
        print(json.dumps(document, indent=2))
    else:
        print(f"# For Kubernetes {choice.release.version}")
        print(as_yaml(document), end="")
    return 0


def _beyond_upstream(configuration: Configuration) -> list[str]:
    names = {name for profile in configuration.profiles for name in profile.plugins}
    names -= default_plugins(configuration.release).keys()
    if not names:
        return []
    return [f"kube-scheduler has no {', '.join(sorted(names))}: this file is for bayplan only"]
