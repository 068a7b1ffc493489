"""Going: import PodRun from the package."""

from .pod_run import PodRun

Run = PodRun
