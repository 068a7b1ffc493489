"""The HTTPS port of `bayplan run`: probes, metrics and /configz."""
