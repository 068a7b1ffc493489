"""Moved: import from `bayplan._plugins`."""

from bayplan import _plugins

AFFINITY = _plugins.AFFINITY_NOT_MATCHED
ANTI_AFFINITY = _plugins.ANTI_AFFINITY_NOT_MATCHED
