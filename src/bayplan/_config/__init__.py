"""KubeSchedulerConfiguration, its older forms and users' plugins, turned into profiles."""

from bayplan._config.configuration import Configuration
from bayplan._config.defaults import DEFAULT_PLUGINS
from bayplan._config.loading import load_configuration
from bayplan._config.schema import (
    ClientConnection,
    ExtenderSpec,
    ExtenderTls,
    LeaderElection,
    ManagedResource,
)
from bayplan._objects.duration import Duration

__all__ = [
    "DEFAULT_PLUGINS",
    "ClientConnection",
    "Configuration",
    "Duration",
    "ExtenderSpec",
    "ExtenderTls",
    "LeaderElection",
    "ManagedResource",
    "load_configuration",
]
