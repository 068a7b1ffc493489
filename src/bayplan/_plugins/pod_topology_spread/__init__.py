"""Keeps the pods of a group evenly spread over zones, nodes or any other label."""
