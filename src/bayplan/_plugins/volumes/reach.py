"""Moved: import from `bayplan._plugins`."""

from bayplan import _plugins

volume_reach = _plugins.volume_node_affinity
