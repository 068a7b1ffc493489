"""KubeSchedulerConfiguration, its older forms and users' plugins, turned into profiles."""

from bayplan.config.configuration import Configuration
from bayplan.config.loading import load_configuration
from bayplan.config.schema import (
    ClientConnection,
    ExtenderSpec,
    ExtenderTls,
    LeaderElection,
    ManagedResource,
)
from bayplan.objects.duration import Duration

__all__ = [
    "ClientConnection",
    "Configuration",
    "Duration",
    "ExtenderSpec",
    "ExtenderTls",
    "LeaderElection",
    "ManagedResource",
    "load_configuration",
]
