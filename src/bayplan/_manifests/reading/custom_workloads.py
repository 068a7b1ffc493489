"""Telling a custom workload, whose pods we cannot make, from an unrelated object."""

from bayplan._documents import Entry
from bayplan._objects import Doc, dig

# A quick look for these spares parsing the ConfigMaps and Events of a dump.
_SIGNS = (b'"containers"', b'"replicas"', b'"instances"', b'"requests"')
# These install manifests from elsewhere, so they show no sign of pods themselves.
_INSTALLERS = {
    ("argoproj.io", "Application"),
    ("argoproj.io", "ApplicationSet"),
    ("helm.cattle.io", "HelmChart"),
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
}


def may_make_pods(entry: Entry) -> bool:
    group = _group(entry)
    if "." not in group or group.endswith(".k8s.io"):
        return False
    json = bytes(entry.json)
    return (group, entry.kind) in _INSTALLERS or any(sign in json for sign in _SIGNS)


def makes_pods(entry: Entry, document: Doc) -> bool:
    """Whether a custom resource has containers, a replica count or resource requests."""
    if (_group(entry), entry.kind) in _INSTALLERS:
        return True
    todo = [document.get("spec"), document.get("objects")]  # OpenShift's Template has `objects`.
    while todo:
        value = todo.pop()
        if isinstance(value, list):
            todo += value
        elif isinstance(value, dict):
            if (
                isinstance(value.get("containers"), list)
                or type(value.get("replicas", value.get("instances"))) is int
                or dig(value, "resources", "requests", "cpu")
                or dig(value, "resources", "requests", "memory")
            ):
                return True
            todo += value.values()
    return False


def _group(entry: Entry) -> str:
    return entry.api_version.rpartition("/")[0]
