"""`bayplan config`: check a configuration, and print what it comes to."""

import json
import sys
from typing import Annotated, Literal

import yaml
from cyclopts import Parameter

from bayplan._config import Configuration, load_configuration
from bayplan._config.defaults import DEFAULT_PLUGINS
from bayplan._documents import scalars
from bayplan._errors import InputError


def config(
    file: Annotated[
        str | None, Parameter(name=["FILE", "--config", "-f"], allow_leading_hyphen=True)
    ] = None,
    *,
    policy_config_file: str | None = None,
    plugin: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    output: Annotated[Literal["yaml", "json"], Parameter(name=["--output", "-o"])] = "yaml",
) -> int:
    """Check a scheduler configuration and print it as v1, with the plugins at each point.

    Parameters
    ----------
    file
        A KubeSchedulerConfiguration (v1, or v1beta1 to v1beta3), a legacy Policy, or a ConfigMap
        that holds a Policy. Use - for standard input. Without it, the defaults are printed.
    policy_config_file
        A legacy Policy that supplies the plugins and extenders of FILE.
    plugin
        A Python file or module whose plugins to enable. May be repeated.
    output
        The format to print.
    """
    try:
        configuration = load_configuration(
            file, plugins=plugin, policy=policy_config_file, convert=True
        )
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    for warning in (*configuration.warnings, *_beyond_upstream(configuration)):
        print(f"warning: {warning}", file=sys.stderr)
    document = configuration.document()
    if output == "json":
        print(json.dumps(document, indent=2))
    else:
        print(as_yaml(document), end="")
    return 0


def as_yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False)


class _Dumper(yaml.SafeDumper):
    """Quotes all text that Kubernetes would read as something else, such as y or 1e3."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if scalars.resolve(text) == text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _beyond_upstream(configuration: Configuration) -> list[str]:
    names = {name for profile in configuration.profiles for name in profile.plugins} - set(
        DEFAULT_PLUGINS
    )
    if not names:
        return []
    return [f"kube-scheduler has no {', '.join(sorted(names))}: this file is for bayplan only"]
