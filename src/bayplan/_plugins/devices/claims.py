"""Moved: import from `bayplan._plugins`."""

from bayplan import _plugins

claim_names = _plugins.resource_claim_names
