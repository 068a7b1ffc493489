"""Moved: import from `bayplan._plugins`."""

from bayplan import _plugins

CORDON = _plugins.UNSCHEDULABLE_TAINT
