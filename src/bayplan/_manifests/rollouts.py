"""Moved: import from `bayplan._manifests`."""

from bayplan._manifests import Input, Rollout

rollouts = Input.rollouts

__all__ = ["Rollout", "rollouts"]
