"""Device selectors, in Kubernetes' dialect of CEL. Importing this needs the extra `dra`."""

from .environment import CelError
from .program import Program

__all__ = ["CelError", "Program"]
