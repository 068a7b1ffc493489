"""Kueue's annotations, by which a pod asks to stay near its peers."""

from collections.abc import Sequence

import bayplan as bp

REQUIRED = "kueue.x-k8s.io/podset-required-topology"
PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"

Keys = tuple[str, ...]


def topology_of(pod: bp.Pod, levels: Sequence[str] = (), required: Keys = ()) -> tuple[Keys, Keys]:
    """The required labels, and the preferred ones from the tightest. `levels` has the widest
    first, as Kueue's Topology does."""
    annotations = pod.metadata.annotations
    if key := annotations.get(REQUIRED, "").strip():
        required = tuple(dict.fromkeys((*required, key)))
    wished = annotations.get(PREFERRED, "").strip()
    if not (required or wished):
        return (), ()
    # Nothing is gained by a level that is wider than a required one.
    start = max((levels.index(key) + 1 for key in required if key in levels), default=0)
    preferred = levels[start:][::-1] if wished in levels or start else ()
    is_own_level = wished and wished not in (*levels, *required)
    return required, (wished, *preferred) if is_own_level else tuple(preferred)
