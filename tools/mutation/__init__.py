"""Breaks every kind of input in small, seeded ways, and checks that bayplan answers or refuses."""
