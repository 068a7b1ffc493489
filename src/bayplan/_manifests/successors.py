"""Moved: import from `bayplan._manifests`."""

from bayplan._manifests import Input

successor = Input.replacement
