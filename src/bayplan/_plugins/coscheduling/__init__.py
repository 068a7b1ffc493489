"""Gangs: pods that are bound all together or not at all. It uses only what `bayplan` exports."""

from .plugin import Coscheduling

__all__ = ["Coscheduling"]
