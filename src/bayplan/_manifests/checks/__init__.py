"""Warnings about an input that loads, but may not give the answer that was meant."""
