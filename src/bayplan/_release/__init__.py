"""The releases of Kubernetes that bayplan knows, and what each of them does."""

from .choice import Choice, Emulation, VersionSource
from .release import DEFAULT_RELEASE, Release, nearest_release
from .table import FEATURES, VERSIONS
