"""CSV files of tasks and nodes, turned into manifests. Their layouts are a public format."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NamedTuple

from bayplan._controllers.templates import owner_reference
from bayplan._documents import NamedDocument
from bayplan._documents.csv_table import GROUPED, CsvTable, Row, is_csv
from bayplan._errors import InputError
from bayplan._kubelet.annotations import ARRIVAL, DURATION, MEMORY_USAGE, parse_curve
from bayplan._manifests.catalog import JOB
from bayplan._objects import HOSTNAME, REQUIRED, Doc, amount
from bayplan._objects.quantity import is_extended
from bayplan._objects.times import parse_seconds
from bayplan._wording import counted, some

GPU = "nvidia.com/gpu"
GPU_MODEL = "nvidia.com/gpu.product"


class Traces:
    """`sources` are the given ones, with each CSV file replaced by a List of its objects."""

    def __init__(self, paths: Iterable[str], gpu_shares: str | None = None) -> None:
        """`gpu_shares` names a resource, in thousandths of a GPU, to use in place of whole ones."""
        if gpu_shares is not None and not is_extended(gpu_shares):
            raise InputError("--gpu-shares takes a resource name, such as example.com/gpu-milli")
        self._gpu_shares = gpu_shares
        self._shared = self._never_ran = 0
        self._places: dict[tuple[str, str], str] = {}
        self.warnings: list[str] = []
        self.sources: list[Any] = [self._source(path) for path in paths]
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
        items = [self._unique(layout.convert(self, row), row) for row in table.rows()]
        if not items:
            raise InputError(f"{path}: there are no rows below the header")
        return NamedDocument(path, {"apiVersion": "v1", "kind": "List", "items": items})

    def _unique(self, item: Doc, row: Row) -> Doc:
        key = item["kind"], item["metadata"]["name"]
        if key in self._places:
            raise InputError(f"{row.place}: {key[1]} is named already, at {self._places[key]}")
        self._places[key] = row.place
        return item

    def _gpus(self, count: int, share: int = 1000) -> dict[str, str]:
        return {self._gpu_shares: str(count * share)} if self._gpu_shares else {GPU: str(count)}

    def _task(self, row: Row) -> Doc:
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
        return pod

    def _openb_task(self, row: Row) -> Doc:
        created, deleted = (
            row.read("creation_time", parse_seconds),
            row.read("deletion_time", parse_seconds),
        )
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
        return pod

    def _openb_node(self, row: Row) -> Doc:
        name, capacity = _name(row, "sn"), _openb_size(row) | {"pods": "110"}
        if gpus := row.read("gpu", _whole):
            capacity |= self._gpus(gpus)
        labels = {HOSTNAME: name} | ({GPU_MODEL: row.text("model")} if row.text("model") else {})
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "status": {"capacity": capacity, "allocatable": capacity},
        }


class _Layout(NamedTuple):
    convert: Callable[[Traces, Row], Doc]
    required: tuple[str, ...]
    optional: tuple[str, ...]


_LAYOUTS = (
    _Layout(
        Traces._task,
        ("name", "arrival", "duration", "cpu", "memory"),
        ("gpu", "priority", "memory_usage"),
    ),
    _Layout(
        Traces._openb_task,
        ("name", "cpu_milli", "memory_mib", "num_gpu", "creation_time", "deletion_time"),
        ("scheduled_time", "gpu_milli", "gpu_spec", "qos", "pod_phase"),
    ),
    _Layout(Traces._openb_node, ("sn", "cpu_milli", "memory_mib", "gpu"), ("model",)),
)


def _pod(name: str, arrival: float, duration: float, requests: dict[str, str]) -> Doc:
    """A task is the one pod of a Job, and is retried as such."""
    devices = {resource: size for resource, size in requests.items() if "/" in resource}
    metadata = {
        "name": name,
        "annotations": {ARRIVAL: f"{arrival:f}", DURATION: f"{duration:f}"},
        "ownerReferences": [owner_reference(JOB, name, f"task/{name}")],
    }
    resources = {"requests": requests, "limits": devices}
    container = {"name": "task", "image": "task", "resources": resources}
    spec = {"containers": [container], "restartPolicy": "Never"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _name(row: Row, column: str) -> str:
    return row.text(column) or row.read(column, str)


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


def _whole(text: str) -> int:
    return _integer(text, 0, 10**9)


def _share(text: str) -> int:
    return _integer(text, 0, 1000)


def _priority(text: str) -> int:
    return _integer(text, -(2**31), 10**9)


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
