"""Dynamic resource allocation: GPUs and other devices, asked for through ResourceClaims."""

from .plugin import DynamicResources

__all__ = ["DynamicResources"]
