"""Plays drains, releases and scales on a real control plane, and holds bayplan's verdicts to them.

docs/parity.md describes the method.
"""
