"""Moved: import from `bayplan._manifests`."""

from bayplan._manifests import Input

quota_overruns, recounted = Input.quota_overruns, Input.recounted
