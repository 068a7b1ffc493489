"""`bayplan config`: check a configuration, and print what it comes to."""

import json
from typing import Annotated, Literal

from cyclopts import Parameter

from bayplan._cli.options import PathText, warn
from bayplan._config import Configuration, load_configuration
from bayplan._config.defaults import default_plugins
from bayplan._documents.yaml_format import as_yaml
from bayplan._release import Emulation


def config(
    config: Annotated[PathText | None, Parameter(metavar="FILE", allow_leading_hyphen=True)] = None,
    *,
    policy_config_file: Annotated[PathText | None, Parameter(metavar="FILE")] = None,
    plugin: Annotated[
        tuple[PathText, ...], Parameter(metavar="FILE", negative="", show_default=False)
    ] = (),
    emulated_version: Annotated[str | None, Parameter(metavar="1.NN")] = None,
    feature_gates: Annotated[
        tuple[str, ...], Parameter(metavar="NAME=BOOL", negative="", show_default=False)
    ] = (),
    output: Annotated[Literal["yaml", "json"], Parameter(name=["--output", "-o"])] = "yaml",
) -> int:
    """Check a scheduler configuration and print it as v1, with the plugins at each point.

    Parameters
    ----------
    config
        A KubeSchedulerConfiguration (v1, or v1beta1 to v1beta3), a legacy Policy, or a ConfigMap
        that holds a Policy. Use - for standard input. Without it, the defaults are printed.
    policy_config_file
        A legacy Policy that supplies the plugins and extenders of CONFIG.
    plugin
        A Python file or module whose plugins to enable, or FILE:Class for one. May be repeated.
    emulated_version
        The release of Kubernetes whose defaults and rules apply. By default, 1.34.
    feature_gates
        Those that the cluster sets otherwise than by default. May be repeated.
    output
        The format to print.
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
