"""Telling a custom workload, whose pods we cannot make, from an unrelated object."""

from bayplan._objects import dig

# A quick look for these spares parsing the ConfigMaps and Events of a dump.
_SIGNS = (b'"containers"', b'"replicas"', b'"instances"', b'"requests"')


def may_make_pods(api_version: str, json: bytes) -> bool:
    group = api_version.rpartition("/")[0]
    is_custom = "." in group and not group.endswith(".k8s.io")
    return is_custom and any(sign in json for sign in _SIGNS)


def makes_pods(spec: object) -> bool:
    """Whether a custom resource's spec has containers, a replica count or resource requests."""
    todo = [spec]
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
