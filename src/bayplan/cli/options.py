"""The flags that every offline command takes."""

import sys
from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Parameter

from bayplan.config import load_configuration
from bayplan.errors import InputError
from bayplan.offline.scene import Scene


@Parameter(name="*", negative="")
@dataclass(frozen=True, kw_only=True)
class Offline:
    filename: Annotated[tuple[str, ...], Parameter(alias="-f", allow_leading_hyphen=True)] = ()
    """A YAML or JSON file, a folder, or - for standard input. May be repeated."""
    namespace: Annotated[str, Parameter(alias="-n")] = "default"
    """For objects and pod names that do not give one."""
    config: str | None = None
    """A KubeSchedulerConfiguration."""
    plugin: tuple[str, ...] = ()
    """A Python file or module whose plugins to enable. May be repeated."""
    call_extenders: bool = False
    """Send pods and nodes to the configuration's extenders. They are never asked to bind."""
    seed: int = 0
    """Decides among nodes that tie."""
    output: Annotated[Literal["text", "json"], Parameter(alias="-o")] = "text"
    """The format to print."""

    def load(self) -> Scene:
        if not self.filename:
            raise InputError("name the nodes and pods with -f FILE")
        configuration = load_configuration(self.config, plugins=self.plugin)
        scene = Scene(
            configuration,
            self.filename,
            seed=self.seed,
            namespace=self.namespace,
            call_extenders=self.call_extenders,
        )
        for warning in scene.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        return scene


DEFAULTS = Offline()
