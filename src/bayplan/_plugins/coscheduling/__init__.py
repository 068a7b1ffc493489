"""Gangs: pods that are bound all together or not at all."""
