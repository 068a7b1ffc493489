"""Going: import DEFAULT_PLUGINS from `bayplan._config`."""

from bayplan._config.defaults import DEFAULT_PLUGINS

STOCK = DEFAULT_PLUGINS
