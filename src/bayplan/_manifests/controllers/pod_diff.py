"""Whether applying a manifest would change pods in a way that scheduling can see."""

from typing import Any

import msgspec

from bayplan._manifests.admission.plugins import OUTAGE_TAINTS
from bayplan._objects import POD, Doc, Pod, nanos
from bayplan._objects.podspec import Container


def same_template(a: Doc, b: Doc) -> bool:
    """Both are admitted pods, so that a default equals the same value spelt out."""
    first, second = POD.convert(a), POD.convert(b)
    return (
        first.labels == second.labels
        and _containers(first) == _containers(second)
        and first.demand.asked == second.demand.asked
        and _rest(first) == _rest(second)
    )


def could_have_made(admitted: Doc, pod: Pod) -> bool:
    """Whether a running pod has all that a manifest asks for. Webhooks may have added more."""
    wanted = POD.convert(admitted)
    present, spec = _containers(pod), pod.spec
    tolerated = {*OUTAGE_TAINTS, *(toleration.key for toleration in spec.tolerations)}
    rules, wanted_rules = pod.rules, wanted.rules
    return (
        wanted.labels.items() <= pod.labels.items()
        and all(
            name in present and image == present[name][0] and sizes <= present[name][1]
            for name, (image, sizes) in _containers(wanted).items()
        )
        and {*wanted.demand.host_ports} <= {*pod.demand.host_ports}
        and {t.key for t in wanted.spec.tolerations} <= tolerated
        and wanted.spec.node_name in ("", pod.node_name)
        and wanted.spec.priority_class_name in ("", spec.priority_class_name)
        and wanted.spec.scheduler_name == spec.scheduler_name
        and msgspec.structs.astuple(wanted_rules) == msgspec.structs.astuple(rules)
    )


def _containers(pod: Pod) -> dict[str, tuple[str, set[tuple[str, int]]]]:
    def sizes(container: Container) -> set[tuple[str, int]]:
        return {(name, nanos(size)) for name, size in container.resources.requests.items()}

    return {c.name: (c.image, sizes(c)) for c in (*pod.spec.init_containers, *pod.spec.containers)}


def _rest(pod: Pod) -> Any:
    unsized: Doc = {"containers": (), "init_containers": (), "resources": None, "overhead": {}}
    # The API server respells an emptyDir's size.
    volumes = [msgspec.structs.replace(volume, empty_dir=None) for volume in pod.spec.volumes]
    return pod.demand.host_ports, msgspec.structs.replace(pod.spec, volumes=volumes, **unsized)
