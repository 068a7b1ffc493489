"""KubeSchedulerConfiguration, its older forms and users' plugins, turned into profiles."""

from bayplan._objects.times import Duration

from .configuration import Configuration
from .defaults import DEFAULT_PLUGINS
from .loading import Configure, load_configuration, provisional, read_configuration
from .schema import ClientConnection, ExtenderSpec, ExtenderTls, LeaderElection, ManagedResource
