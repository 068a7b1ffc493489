"""Stand-in nodes on a real API server, each run by the kubelet model."""

from .fleet import run

__all__ = ["run"]
