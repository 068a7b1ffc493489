"""The library's face: a cluster in memory that a program builds, changes and schedules."""

import os
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from math import isfinite
from time import perf_counter
from typing import Any, Self, TypeVar

from bayplan._cluster import Nodes
from bayplan._config import load_configuration
from bayplan._errors import ApiError, InputError
from bayplan._framework import Plugin
from bayplan._objects import NODE, POD, Kind, Pod

from .explain import Explanation
from .journal import pending_pods, placement
from .results import Placement, Result
from .scene import Scene

T = TypeVar("T")
P = TypeVar("P", bound=Plugin)
Source = str | os.PathLike[str] | Mapping[str, Any]
Sources = Source | Iterable["Sources"]


class Simulation:
    """The scheduler on a cluster in memory, with a clock that moves only when it is asked to.

    Objects are files, folders, dicts, or lists of those. `config` is a KubeSchedulerConfiguration,
    as a file or a dict. `plugins` are classes, files, modules or names, enabled as by `--plugin`.
    A name may be written `namespace/name`. Bad input raises `InputError`.
    """

    def __init__(
        self,
        *objects: Sources,
        config: Source | None = None,
        plugins: Iterable[str | os.PathLike[str] | type[Plugin]] = (),
        seed: int = 0,
        namespace: str = "default",
    ) -> None:
        if isinstance(plugins, str | os.PathLike | type):
            raise InputError(f"plugins must be a list: write plugins=[{plugins!r}]")
        configuration = load_configuration(_plain(config), plugins=map(_plain, plugins))
        self._scene = Scene(configuration, list(_flat(objects)), seed=seed, namespace=namespace)
        self._engine = self._scene.engine
        self._seconds = 0.0

    # Scheduling

    def run(self) -> Result:
        """Schedule until nothing can move. The clock jumps over backoffs and waits."""
        self._timed(self._engine.run_until())
        return self.result()

    def step(self) -> Placement | None:
        """Try the next pod in the queue. None if no pod is ready. The clock stands still."""
        return self._timed(self._step())

    def advance(self, seconds: float) -> None:
        """Schedule while this much time passes. Timeouts and plugins' background work fall due."""
        if not (isfinite(seconds) and seconds >= 0):
            raise InputError(f"the clock can advance by zero or more seconds, not {seconds!r}")
        self._timed(self._engine.run_until(self._engine.time + seconds))

    def explain(self, pod: str) -> Explanation:
        """What the scheduler would do with a pod now, and why. Nothing changes."""
        return self._scene.explain(pod)[0]

    # Changing the cluster. None of these schedules anything.

    def add(self, *objects: Sources) -> None:
        """Create objects, or replace those of the same names. If one is bad, none is added."""
        for kind, made in self._scene.input.add(_flat(objects), self._engine.api.objects):
            self._engine.api.put(kind, made)
        self._settle()

    def patch(self, kind: str, name: str, patch: Mapping[str, Any]) -> None:
        """Change an object in place with a JSON merge patch."""
        known, found = self._find(kind, name)
        meta = found.metadata
        try:
            self._wait(self._engine.api.patch(known, meta.name, meta.namespace, patch))
        except ApiError as error:
            raise InputError(f"{known.kind} {name}: {error}") from None
        self._settle()

    def remove(self, kind: str, name: str) -> None:
        """Delete an object. A node or workload takes its pods along, and none is replaced."""
        loaded, api = self._scene.input, self._engine.api
        pods: Iterable[Pod] = api.objects[POD].values()
        if kind.lower() in {w.kind.kind.lower() for w in loaded.workloads.values()}:
            namespace, _, short = name.rpartition("/")
            workload = loaded.workload(f"{namespace or self._scene.namespace}/{kind}/{short}")
            gone = [(POD, pod) for pod in pods if loaded.workload_of(pod) is workload]
            del loaded.workloads[str(workload)]
        else:
            known, found = self._find(kind, name)
            gone = [(known, found)]
            if known is NODE:
                gone += [(POD, pod) for pod in pods if pod.node_name == name]
        for each in gone:
            api.remove(*each)
        self._settle()

    # Looking on

    @property
    def now(self) -> float:
        """Virtual seconds since the epoch, as plugins get them from `handle.now()`."""
        return self._engine.time

    @property
    def nodes(self) -> Nodes:
        """All nodes, as plugins see them. Copy a column to keep it past the next change."""
        return Nodes(self._engine.scheduler.cluster)

    @property
    def pending(self) -> list[Pod]:
        """The pods that are not bound yet, in the order they came."""
        return pending_pods(self._engine)

    def pod(self, name: str) -> Pod:
        return self._scene.pod(name)

    def placement(self, pod: str) -> Placement:
        """Where a pod is, or why it is nowhere."""
        return placement(self._engine, self.pod(pod))

    def result(self) -> Result:
        """All that has been decided so far."""
        warnings = dict.fromkeys([*self._scene.warnings, *self._scene.input.warnings])
        return self._scene.journal.result(self._engine, self._seconds, warnings)

    def plugin(self, kind: type[P], profile: str | None = None) -> P:
        """The running instance of a plugin class: that of the first profile, or a named one."""
        for each in self._engine.scheduler.profiles.values():
            if profile in (None, each.name) and isinstance(it := each.plugins.get(kind.name), kind):
                return it
        raise InputError(f"{kind.name} is not enabled in {profile or 'any profile'}")

    def close(self) -> None:
        """End plugins' tasks now, rather than when the simulation is garbage collected."""
        self._scene.wait.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _step(self) -> Placement | None:
        if (tried := await self._engine.step()) is None:
            return None
        return placement(self._engine, self._scene.journal.decided.get(tried.uid, tried))

    def _find(self, kind: str, name: str) -> tuple[Kind[Any], Any]:
        api = self._engine.api
        namespace, _, short = name.rpartition("/")
        kinds = [k for k in api.objects if kind.lower() in (k.kind.lower(), k.plural)]
        for known in kinds:
            home = (namespace or self._scene.namespace) if known.namespaced else namespace
            if (found := api.find(known, short, home)) is not None:
                return known, found
        raise InputError(f"there is no {kind} {name}")

    def _settle(self) -> None:
        self._engine.cluster_changed()
        self._wait(self._engine.catch_up())

    def _timed(self, work: Coroutine[Any, Any, T]) -> T:
        started = perf_counter()
        try:
            return self._wait(work)
        finally:
            self._seconds += perf_counter() - started

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if not self._scene.wait.close.alive:
            work.close()
            raise InputError("this simulation is closed")
        return self._scene.wait(work)


def _flat(objects: Iterable[Sources]) -> Iterator[Any]:
    for each in objects:
        if isinstance(each, str | os.PathLike | Mapping):
            yield _plain(each)
        elif isinstance(each, Iterable) and not isinstance(each, bytes):
            yield from _flat(each)
        else:
            raise InputError(f"{each!r:.60} is not a file, a folder, a dict or a list of those")


def _plain(source: Any) -> Any:
    return os.fspath(source) if isinstance(source, os.PathLike) else source
