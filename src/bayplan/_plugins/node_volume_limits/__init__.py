"""A node attaches no more volumes of a CSI driver than its CSINode allows."""

from .plugin import NodeVolumeLimits

__all__ = ["NodeVolumeLimits"]
