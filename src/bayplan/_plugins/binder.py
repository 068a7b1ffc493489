"""Moved: import from `bayplan._plugins`."""

from bayplan import _plugins

DefaultBinder = _plugins.DefaultBinder
