"""Simulated nodes on a real API server, each run by the kubelet model."""

from .daemon import run

__all__ = ["run"]
