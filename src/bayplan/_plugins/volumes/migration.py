"""Moved: import from `bayplan._plugins`."""

from bayplan import _plugins

BY_PLUGIN = _plugins.CSI_MIGRATIONS
