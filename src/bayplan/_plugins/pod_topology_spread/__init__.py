"""Keeps the pods of a group evenly spread over zones, nodes or any other label."""

from .plugin import PodTopologySpread

__all__ = ["PodTopologySpread"]
