"""The public `Simulation`: a cluster in memory that a program builds, changes and schedules."""

import os
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from math import isfinite
from time import perf_counter
from typing import Any, Self, TypeVar

from bayplan._cluster import Nodes
from bayplan._config import load_configuration
from bayplan._documents import Source
from bayplan._errors import ApiError, InputError
from bayplan._framework import Plugin
from bayplan._manifests import WORKLOADS, Workload
from bayplan._objects import NODE, POD, REPLICA_SET, Kind, Pod
from bayplan._wording import counted
from bayplan._world.forking import Forkable, forked

from .explain import Explanation
from .journal import pending_pods, placement
from .results import Placement, Result
from .scene import Scene
from .whatif import pods_of

T = TypeVar("T")
P = TypeVar("P", bound=Plugin)
Sources = Source | Iterable["Sources"]
Plugins = Iterable[str | os.PathLike[str] | type[Plugin]]


class Simulation(Forkable):
    """The scheduler on a cluster in memory, with a clock that moves only when it is asked to.

    Objects are files, folders, dicts, or lists of those. `config` is a KubeSchedulerConfiguration,
    as a file or a dict. `plugins` are classes, files, modules or names, enabled as by `--plugin`.
    A name may be written `namespace/name`. Bad input raises `InputError`.
    """

    def __init__(
        self,
        *objects: Sources,
        config: Source | None = None,
        plugins: Plugins = (),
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

    def explain(self, pod: str | Pod) -> Explanation:
        """What the scheduler would do with a pod now, and why. Nothing changes."""
        return self._scene.explain(_name_of(pod))[0]

    def fork(self) -> Self:
        """An independent copy, which goes on exactly as this simulation would."""
        return forked(self)

    # Changing the cluster. None of these schedules anything.

    def add(self, *objects: Sources) -> None:
        """Create objects. If one is bad, none is added.

        An object replaces the one of the same name, unless it is a workload or a NodePool.
        """
        for kind, made in self._scene.input.add(_flat(objects), self._engine.api.objects):
            self._engine.api.put(kind, made)
        self._apply_changes()

    def patch(self, kind: str, name: str, patch: Mapping[str, Any]) -> None:
        """Change an object in place with a JSON merge patch."""
        if workload := self._workload(kind, name):
            raise InputError(f"no controller would act on a patch of {workload}: remove and add it")
        known, found = self._find(kind, name)
        meta = found.metadata
        try:
            self._wait(self._engine.api.patch(known, meta.name, meta.namespace, patch))
        except ApiError as error:
            raise InputError(f"{known.kind} {name}: {error}") from None
        self._apply_changes()

    def remove(self, kind: str, name: str) -> None:
        """Delete an object. A node or workload takes its pods along, and none is replaced."""
        loaded, api = self._scene.input, self._engine.api
        if workload := self._workload(kind, name):
            gone = list(self._objects_of(workload))
            del loaded.workloads[str(workload)]
        else:
            known, found = self._find(kind, name)
            gone = [(known, found)]
            if known is NODE:
                pods = api.objects[POD].values()
                ended = [pod for pod in pods if pod.finished and pod.node_name == name]
                gone += [(POD, pod) for pod in (*pods_of(self._engine, {name}), *ended)]
        for each in gone:
            api.remove(*each)
        self._apply_changes()

    # Reading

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
        """A pod as plugins see it."""
        return self._scene.pod(name)

    def placement(self, pod: str | Pod) -> Placement:
        """Where a pod is, or why it is nowhere."""
        return placement(self._engine, self.pod(_name_of(pod)))

    def result(self) -> Result:
        """All that has been decided so far."""
        scene, engine = self._scene, self._engine
        warnings = [*scene.warnings, *scene.input.warnings, *engine.fault_warnings()]
        return scene.journal.result(engine, self._seconds, dict.fromkeys(warnings))

    def plugin(self, cls: type[P], /, profile: str | None = None) -> P:
        """The running instance of a plugin class: that of the first profile, or a named one."""
        if not isinstance(cls, type):
            raise InputError(f"pass the plugin's class, not {cls!r}")
        profiles = self._engine.scheduler.profiles.values()
        running = (each.plugins.get(cls.name) for each in profiles if profile in (None, each.name))
        if (found := next((each for each in running if each is not None), None)) is None:
            raise InputError(f"{cls.name} is not enabled in {profile or 'any profile'}")
        if not isinstance(found, cls):
            raise InputError(
                f"the {cls.name} that runs is another class, loaded from a file or defined "
                f"earlier: start the simulation with plugins=[{cls.__name__}]"
            )
        return found

    def close(self) -> None:
        """End plugins' tasks now, rather than when the simulation is garbage collected."""
        self._scene.wait.close()

    def __repr__(self) -> str:
        nodes = counted(len(self.nodes), "node")
        pods = counted(len(self._engine.api.objects[POD]), "pod")
        return f"<{type(self).__name__}: {nodes}, {pods}, {len(self.pending):,} pending>"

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

    def _workload(self, kind: str, name: str) -> Workload | None:
        """None if the kind, however it is spelt, is that of no workload in the input."""
        loaded = self._scene.input
        kinds = {each.kind for each in loaded.workloads.values()}
        if not any(kind.lower() in (k.kind.lower(), k.plural, WORKLOADS[k]) for k in kinds):
            return None
        namespace, _, short = name.rpartition("/")
        return loaded.workload(f"{namespace or self._scene.namespace}/{kind}/{short}")

    def _objects_of(self, workload: Workload) -> Iterator[tuple[Kind[Any], Any]]:
        """Its pods, its ReplicaSets, and itself if the scheduler reads its kind."""
        objects, wanted = self._engine.api.objects, (workload.kind.kind, workload.name)
        for pod in objects[POD].values():
            if self._scene.input.workload_of(pod) is workload:
                yield POD, pod
        for each in objects[REPLICA_SET].values():
            owner = each.metadata.controller
            if (
                owner
                and (owner.kind, owner.name) == wanted
                and each.metadata.namespace == workload.namespace
            ):
                yield REPLICA_SET, each
        if itself := self._engine.api.find(workload.kind, workload.name, workload.namespace):
            yield workload.kind, itself

    def _apply_changes(self) -> None:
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


def _name_of(pod: str | Pod) -> str:
    if not isinstance(pod, str | Pod):
        raise InputError(f"{pod!r:.60} is not a pod's name: add a manifest first, and then name it")
    return pod if isinstance(pod, str) else pod.key


def _plain(source: Any) -> Any:
    return os.fspath(source) if isinstance(source, os.PathLike) else source
