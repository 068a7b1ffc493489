"""Makes room for a pod that fits nowhere by evicting pods of lower priority."""

from .plugin import DefaultPreemption

__all__ = ["DefaultPreemption"]
