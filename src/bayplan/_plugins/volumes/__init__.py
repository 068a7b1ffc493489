"""The four plugins that keep a pod where its volumes can be."""

from .binding import VolumeBinding
from .limits import NodeVolumeLimits
from .restrictions import VolumeRestrictions
from .zone import VolumeZone

__all__ = ["NodeVolumeLimits", "VolumeBinding", "VolumeRestrictions", "VolumeZone"]
