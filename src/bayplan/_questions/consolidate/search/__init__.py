"""Searches for a cheaper layout of pods on nodes. It knows numbers only, and nothing of Kubernetes:
what it finds is a proposal, which the scheduler has yet to confirm."""

from .bound import Needs
from .problem import NOWHERE, Deadline, Layout, Problem
from .strategy import LayoutSearch

__all__ = ["NOWHERE", "Deadline", "Layout", "LayoutSearch", "Needs", "Problem"]
