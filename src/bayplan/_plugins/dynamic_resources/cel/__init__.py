"""Device selectors, in Kubernetes' dialect of CEL. Importing this needs the extra `dra`."""

from .program import CelError, Program

__all__ = ["CelError", "Program"]
