"""Custom resources that make pods. A WorkloadKind declares where one keeps its templates."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from bayplan._documents import Entry, read_documents
from bayplan._objects import Doc, Kind, as_struct, dig
from bayplan._objects.meta import StrictFields

Value = Any
"""A path, a constant, or a list of those of which the first that is there counts."""
Condition = Annotated[str, msgspec.Meta(pattern=r"^\$?\.[^.=]")]
"""A path that leads to anything but false, or `PATH=TEXT`."""
_Path = Annotated[str, msgspec.Meta(pattern=r"^(\$?\.[^.].*)?$")]
_COUNTS = ("replicas", "min_replicas", "max_replicas", "pods_per_replica", "max_pods_per_replica")

RUNTIMES = {
    name: Kind("trainer.kubeflow.org/v1alpha1", name, f"{name.lower()}s", namespaced=namespaced)
    for name, namespaced in (("ClusterTrainingRuntime", False), ("TrainingRuntime", True))
}
"""They make no pods themselves, but hold the templates of TrainJobs."""

# A quick look for these spares parsing the ConfigMaps and Events of a dump.
_SIGNS = (b'"container', b'"replicas"', b'"instances"', b'"requests"', b'"limits"')
# These show no sign of pods themselves. Most install manifests from elsewhere.
_ALWAYS_MAKE_PODS = {
    ("argoproj.io", "Application"),
    ("argoproj.io", "ApplicationSet"),
    ("helm.cattle.io", "HelmChart"),
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ("serving.kserve.io", "InferenceService"),
    ("sparkoperator.k8s.io", "ScheduledSparkApplication"),
    ("sparkoperator.k8s.io", "SparkApplication"),
}
# These describe pods only to judge or change them.
_POLICY_GROUPS = ("kyverno.io", "gatekeeper.sh")
# Other projects have groups under k8s.io too.
_KUBERNETES_GROUP = re.compile(
    r"[^.]*|(admissionregistration|apiextensions|apiregistration|certificates|coordination"
    r"|discovery|events|flowcontrol\.apiserver|metrics|networking|node|rbac\.authorization"
    r"|resource|scheduling|storage)\.k8s\.io"
)


class Sidecar(StrictFields, frozen=True):
    when: Condition
    name: str
    resources: Value


class UpdateStrategy(StrictFields, frozen=True):
    type: Literal["Recreate", "RollingUpdate", "BlueGreen"]
    when: Condition | None = None
    max_surge: Value = "25%"
    max_unavailable: Value = "25%"


class PodSetSpec(StrictFields, frozen=True):
    template: Value
    each: _Path = ""
    name: Value = None
    name_label: str = ""
    labels: dict[str, Value] = {}
    unless: tuple[Condition, ...] = ()
    unmodelled: tuple[Condition, ...] = ()
    replicas: Value = 1
    min_replicas: Value = None
    max_replicas: Value = None
    pods_per_replica: Value = 1
    max_pods_per_replica: Value = None
    pods_per_replica_less: Annotated[int, msgspec.Meta(ge=0)] = 0
    defaults: dict[str, Value] = {}
    sidecar: Sidecar | None = None

    def __post_init__(self) -> None:
        for field in ("template", *_COUNTS):
            for each in alternatives(getattr(self, field)):
                if isinstance(each, str) and not is_path(each):
                    raise ValueError(f"{each!r} is not a path: those start with . or $.")


class WorkloadKindSpec(StrictFields, frozen=True):
    api_version: Annotated[str, msgspec.Meta(pattern=r"^[^/]+\.[^/]+/[^/]+$")]
    kind: Annotated[str, msgspec.Meta(min_length=1)]
    pod_sets: Annotated[tuple[PodSetSpec, ...], msgspec.Meta(min_length=1)]
    under: _Path = ""
    labels: dict[str, Value] = {}
    revision_label: str = ""
    suspend: Condition | None = None
    finished: tuple[Condition, ...] = ()
    unmodelled: tuple[Condition, ...] = ()
    strategies: tuple[UpdateStrategy, ...] = ()


class WorkloadKind(Kind[Any]):
    def __init__(self, declaration: Doc) -> None:
        self.spec = spec = as_struct(declaration.get("spec", {}), WorkloadKindSpec, "spec")
        self.short_name: str = declaration["metadata"]["name"]
        super().__init__(spec.api_version, spec.kind, f"{spec.kind.lower()}s")


@cache
def built_in_kinds() -> tuple[Kind[Any], ...]:
    """Read on first use, since most inputs have no custom resource."""
    (declarations,) = read_documents(Path(__file__).with_name("workload_kinds.yaml"))
    return (*map(WorkloadKind, declarations["items"]), *RUNTIMES.values())


@cache
def fields_named() -> tuple[set[str], set[str]]:
    """The names in the paths of the built-in kinds, and those of them that hold pod sets."""
    specs = [kind.spec for kind in built_in_kinds() if isinstance(kind, WorkloadKind)]
    paths = re.findall(r'"\$?(\.[^"=]*)', msgspec.json.encode(specs).decode())
    holders = {each.each.rpartition(".")[2] for spec in specs for each in spec.pod_sets}
    return {"conditions", *(name for path in paths for name in path.split("."))}, holders


def alternatives(value: Value) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_path(value: object) -> bool:
    return isinstance(value, str) and value.startswith((".", "$."))


class Location(NamedTuple):
    """A place in an object. Paths that start with `.` start there, and with `$.` at the top."""

    document: Doc
    steps: tuple[str | int, ...] = ()

    def at(self, path: str) -> "Location":
        start = () if path.startswith("$") else self.steps
        keys = (key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", path)[1:])
        return Location(self.document, (*start, *keys))

    @property
    def value(self) -> Any:
        value: Any = self.document
        for step in self.steps:
            value = value[step] if isinstance(step, int) else dig(value, step)
        return value

    def find(self, value: Value) -> tuple[Any, "Location | None"]:
        """What the value comes to, and the field that gives it or else the first that could."""
        first = None
        for each in alternatives(value):
            if not is_path(each):
                return each, first
            if (field := self.at(each)).value is not None:
                return field.value, field
            first = first or field
        return None, first

    def get(self, value: Value) -> Any:
        return self.find(value)[0]

    def holds(self, condition: str) -> bool:
        path, is_comparison, text = condition.partition("=")
        value = self.at(path).value
        return value == text if is_comparison else value not in (None, False, [])

    def items(self, path: str) -> Iterator["Location"]:
        """The items of the list or map at the path. Without a path, this place itself."""
        if not path:
            yield self
        elif isinstance(found := (field := self.at(path)).value, dict | list):
            keys = found if isinstance(found, dict) else range(len(found))
            yield from (Location(self.document, (*field.steps, key)) for key in keys)
        elif found is not None:
            raise ValueError(f"{field}: must be a list or a map")

    def __str__(self) -> str:
        return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in self.steps)[1:]


def is_custom(entry: Entry) -> bool:
    return entry.api_version != "v1" and not _KUBERNETES_GROUP.fullmatch(entry.group)


def may_make_pods(entry: Entry) -> bool:
    """A quick test of a custom resource that is not read, before `makes_pods` needs it parsed."""
    if entry.group.endswith(_POLICY_GROUPS):
        return False
    json = bytes(entry.json)
    return (entry.group, entry.kind) in _ALWAYS_MAKE_PODS or any(sign in json for sign in _SIGNS)


def makes_pods(entry: Entry, document: Doc) -> bool:
    """Whether a custom resource has containers, a replica count or a container's resources."""
    if (entry.group, entry.kind) in _ALWAYS_MAKE_PODS:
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
                or dig(value, "container", "image")
                or any(
                    _sizes_a_container(dig(value, "resources", f)) for f in ("requests", "limits")
                )
            ):
                return True
            todo += value.values()
    return False


def _sizes_a_container(sizes: object) -> bool:
    """A volume claim has requests too."""
    return isinstance(sizes, dict) and any(n in ("cpu", "memory") or "/" in n for n in sizes)
