"""CSV files of tasks and nodes, turned into manifests. Their layouts are a public format."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from bayplan._controllers.templates import owner_reference
from bayplan._controllers.timed_job import TASK_UID
from bayplan._documents import NamedDocument
from bayplan._documents.csv_table import GROUPED, CsvTable, Row, is_csv
from bayplan._errors import InputError
from bayplan._kubelet.annotations import (
    ARRIVAL,
    CHECKPOINT_INTERVAL,
    DURATION,
    MEMORY_USAGE,
    parse_curve,
    parse_interval,
)
from bayplan._manifests.catalog import JOB
from bayplan._manifests.manifest import MAX_MADE_PODS
from bayplan._objects import HOSTNAME, REQUIRED, Doc, amount
from bayplan._objects.meta import check_label
from bayplan._objects.pod_facts import POD_GROUP_LABEL
from bayplan._objects.quantity import is_extended
from bayplan._objects.times import parse_seconds
from bayplan._wording import counted, some
from bayplan._world.admission import digest
from bayplan._world.world import START, World

GPU = "nvidia.com/gpu"
GPU_MODEL = "nvidia.com/gpu.product"
_POD_GROUP = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
_TOPOLOGIES = {
    "topology": "kueue.x-k8s.io/podset-required-topology",
    "preferred_topology": "kueue.x-k8s.io/podset-preferred-topology",
}


class Traces:
    """`sources` are the given ones, with each CSV file replaced by a List of its objects."""

    def __init__(self, sources: Iterable[Any], gpu_shares: str | None = None) -> None:
        """`gpu_shares` names a resource, in thousandths of a GPU, to use in place of whole ones."""
        if gpu_shares is not None and not is_extended(gpu_shares):
            raise InputError("--gpu-shares takes a resource name, such as example.com/gpu-milli")
        self.gpu_shares = gpu_shares
        self._shared = self._never_ran = self._gangs = self._members = 0
        self._places: dict[tuple[str, str, str], str] = {}
        self.warnings: list[str] = []
        self.sources: list[Any] = [
            self._source(each) if isinstance(each, str) else each for each in sources
        ]
        if self._shared and not gpu_shares:
            self.warnings.append(
                f"{counted(self._shared, 'task asks', 'tasks ask')} for a share of a GPU, which "
                "counts as a whole one; --gpu-shares leaves shares to a plugin"
            )
        if self._never_ran:
            self.warnings.append(
                f"{counted(self._never_ran, 'task')} of the trace never ran; "
                "here each runs for as long as it existed"
            )

    def add_warnings(self, world: World) -> None:
        for warning in self.warnings:
            world.warnings.add(warning)
        watched = ({"apiVersion": k.api_version, "kind": k.kind} for k in world.scheduler.kinds)
        if self._gangs and _POD_GROUP not in watched:
            world.warnings.add(
                f"no plugin reads PodGroups, so the pods of {counted(self._gangs, 'gang')} are "
                "placed and run one by one, in any topology: enable Coscheduling"
            )

    def _source(self, path: str) -> Doc | str:
        if is_csv(path):
            return self._read(path)
        with suppress(OSError):  # It need not be a folder.
            if tables := sorted(p.name for p in Path(path).iterdir() if is_csv(p.name)):
                self.warnings.append(f"{path}: name each CSV file with -f; {some(tables)} not read")
        return path

    def _read(self, path: str) -> Doc:
        table = CsvTable(path, [layout.required for layout in _LAYOUTS])
        layout = _LAYOUTS[table.layout]
        if unread := [c for c in table.columns if c not in (*layout.required, *layout.optional)]:
            known = ", ".join((*layout.required, *layout.optional))
            self.warnings.append(f"{path}: ignoring {some(unread)}; the columns are {known}")
        items = [self._unique(it, row) for row in table.rows() for it in layout.convert(self, row)]
        if not items:
            raise InputError(f"{path}: there are no rows below the header")
        return NamedDocument(path, {"apiVersion": "v1", "kind": "List", "items": items})

    def _unique(self, item: Doc, row: Row) -> Doc:
        key = item["kind"], item["metadata"]["name"], item["metadata"].get("namespace", "")
        if key in self._places:
            raise InputError(f"{row.place}: {key[1]} is named already, at {self._places[key]}")
        self._places[key] = row.place
        return item

    def _gpus(self, count: int, share: int = 1000) -> dict[str, str]:
        return {self.gpu_shares: str(count * share)} if self.gpu_shares else {GPU: str(count)}

    def _task(self, row: Row) -> list[Doc]:
        requests = {
            "cpu": f"{row.read('cpu', _millicores)}m",
            "memory": str(row.read("memory", _bytes)),
        }
        if gpus := row.read("gpu", _whole, 0):
            requests |= self._gpus(gpus)
        times = row.read("arrival", parse_seconds), row.read("duration", parse_seconds)
        pod = _pod(_name(row, "name"), *times, requests)
        pod["spec"]["priority"] = row.read("priority", _priority, 0)
        if usage := row.read("memory_usage", _usage, ""):
            pod["metadata"]["annotations"][MEMORY_USAGE] = usage
        if interval := row.read("checkpoint_interval", _interval, ""):
            pod["metadata"]["annotations"][CHECKPOINT_INTERVAL] = interval
        if team := row.text("team"):
            pod["metadata"]["namespace"] = _dns_label(team)
        size = row.read("gang_size", _gang_size, 1)
        return self._gang(row, pod, size, times[0]) if size > 1 else [pod]

    def _gang(self, row: Row, pod: Doc, size: int, arrival: float) -> list[Doc]:
        """A PodGroup, and that many copies of the pod."""
        self._gangs, self._members = self._gangs + 1, self._members + size
        if self._members > MAX_MADE_PODS:
            raise InputError(f"{row.place}: gangs may have up to {MAX_MADE_PODS:,} pods in all")
        metadata, name = pod["metadata"], pod["metadata"]["name"]
        metadata["annotations"].setdefault(CHECKPOINT_INTERVAL, "never")
        for column, annotation in _TOPOLOGIES.items():
            if key := row.read(column, _label_key, ""):
                metadata["annotations"][annotation] = key
        group = {
            "name": name if _dns_label(name) == name else _dns_label(name, unique=True),
            "creationTimestamp": datetime.fromtimestamp(START + arrival, UTC).isoformat(),
        }
        if "namespace" in metadata:
            group["namespace"] = metadata["namespace"]
        metadata["labels"] = {POD_GROUP_LABEL: group["name"]}
        members = (pod | {"metadata": metadata | {"name": f"{name}-{i}"}} for i in range(size))
        return [_POD_GROUP | {"metadata": group, "spec": {"minMember": size}}, *members]

    def _openb_task(self, row: Row) -> list[Doc]:
        created = row.read("creation_time", parse_seconds)
        deleted = row.read("deletion_time", parse_seconds)
        started = row.read("scheduled_time", parse_seconds, created)
        self._never_ran += not row.text("scheduled_time")
        if deleted < started:
            raise InputError(f"{row.place}: deletion_time: is before the task starts")
        requests = _openb_size(row)
        if gpus := row.read("num_gpu", _whole):
            share = row.read("gpu_milli", _share, 1000) if gpus == 1 else 1000
            self._shared += share < 1000
            requests |= self._gpus(gpus, share)
        pod = _pod(_name(row, "name"), created, deleted - started, requests)
        if models := row.text("gpu_spec"):
            wanted = {"key": GPU_MODEL, "operator": "In", "values": models.split("|")}
            terms = {"nodeSelectorTerms": [{"matchExpressions": [wanted]}]}
            pod["spec"]["affinity"] = {"nodeAffinity": {REQUIRED: terms}}
        return [pod]

    def _openb_node(self, row: Row) -> list[Doc]:
        name, capacity = _name(row, "sn"), _openb_size(row) | {"pods": "110"}
        if gpus := row.read("gpu", _whole):
            capacity |= self._gpus(gpus)
        labels = {HOSTNAME: name} | ({GPU_MODEL: row.text("model")} if row.text("model") else {})
        metadata = {"name": name, "labels": labels}
        status = {"capacity": capacity, "allocatable": capacity}
        return [{"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}]


class _CsvLayout(NamedTuple):
    convert: Callable[[Traces, Row], list[Doc]]
    required: tuple[str, ...]
    optional: tuple[str, ...]


_LAYOUTS = (
    _CsvLayout(
        Traces._task,
        ("name", "arrival", "duration", "cpu", "memory"),
        (
            "gpu",
            "priority",
            "memory_usage",
            "team",
            "gang_size",
            *_TOPOLOGIES,
            "checkpoint_interval",
        ),
    ),
    _CsvLayout(
        Traces._openb_task,
        ("name", "cpu_milli", "memory_mib", "num_gpu", "creation_time", "deletion_time"),
        ("scheduled_time", "gpu_milli", "gpu_spec", "qos", "pod_phase"),
    ),
    _CsvLayout(Traces._openb_node, ("sn", "cpu_milli", "memory_mib", "gpu"), ("model",)),
)


def _pod(name: str, arrival: float, duration: float, requests: dict[str, str]) -> Doc:
    """A task is a Job that is not in the input, so each of its pods is replaced by a like one."""
    devices = {resource: size for resource, size in requests.items() if "/" in resource}
    metadata = {
        "name": name,
        "annotations": {ARRIVAL: f"{arrival:f}", DURATION: f"{duration:f}"},
        "ownerReferences": [owner_reference(JOB, name, TASK_UID + name)],
    }
    resources = {"requests": requests, "limits": devices}
    container = {"name": "task", "image": "task", "resources": resources}
    spec = {"containers": [container], "restartPolicy": "Never"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _name(row: Row, column: str) -> str:
    return row.text(column) or row.read(column, str)


def _dns_label(text: str, *, unique: bool = False) -> str:
    """`Team A` becomes `team-a`. A digest keeps apart those that would lose too much."""
    label = re.sub(r"[^a-z0-9-]+", "-", text.lower()).strip("-")
    if unique or not (text.isascii() and 0 < len(label) <= 63):
        return f"{label[:54]}-{digest((text if unique else text.lower()).encode(), 8)}".lstrip("-")
    return label


def _openb_size(row: Row) -> dict[str, str]:
    cpu, memory = row.read("cpu_milli", _whole), row.read("memory_mib", _whole)
    return {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}


def _integer(text: str, lowest: int, highest: int) -> int:
    """A spreadsheet may have made `2.0` or `1E+05` of it. `12.000` may mean twelve thousand."""
    try:
        number = Decimal(text)
        if lowest <= number <= highest and number == int(number) and not GROUPED.fullmatch(text):
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError(f"{text!r:.60} is not a plain whole number from {lowest} to {highest}")


_whole = partial(_integer, lowest=0, highest=10**9)
_gang_size = partial(_integer, lowest=1, highest=MAX_MADE_PODS)
_share = partial(_integer, lowest=0, highest=1000)
_priority = partial(_integer, lowest=-(2**31), highest=10**9)


def _interval(text: str) -> str:
    return f"{seconds:f}" if (seconds := parse_interval(text)) < inf else "never"


def _label_key(text: str) -> str:
    check_label("it names a label of nodes", text, "")
    return text


def _millicores(text: str) -> int:
    if (size := amount("cpu", text)) < 0:
        raise ValueError(f"{text!r} must not be negative")
    return size


def _bytes(text: str) -> int:
    size = amount("memory", text)
    if size < 0 or 0 < size < 2**20:
        raise ValueError(f"{text!r} is {size} bytes: give a unit, as in 512Mi or 2Gi")
    return size


def _usage(text: str) -> str:
    if 0 < max(parse_curve(text).sizes) < 2**20:
        raise ValueError(f"{text!r} is in bytes: give a unit, as in 512Mi or 2Gi")
    return text
