"""Pods that must, or would like to, run near or away from other pods."""

from .plugin import InterPodAffinity

__all__ = ["InterPodAffinity"]
