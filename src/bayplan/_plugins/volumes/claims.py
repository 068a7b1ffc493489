"""Moved: import from `bayplan._plugins`."""

from bayplan import _plugins

all_claims = _plugins.all_claims
has_claims = _plugins.has_claims
named_claims = _plugins.named_claims
