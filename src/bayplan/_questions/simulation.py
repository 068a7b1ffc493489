"""The public `Simulation`: a cluster in memory that a program builds, changes and schedules."""

import os
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from math import inf, isfinite
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from bayplan._cluster import Nodes
from bayplan._config import read_configuration
from bayplan._controllers.apply import Application
from bayplan._controllers.nodes import NodeController
from bayplan._controllers.workloads import WorkloadManager
from bayplan._documents import Source
from bayplan._documents.csv_table import is_csv
from bayplan._errors import ApiError, InputError
from bayplan._framework import Plugin
from bayplan._manifests.field_checks import check_manifests
from bayplan._manifests.manifest import Warnings
from bayplan._manifests.workload import Workload
from bayplan._manifests.workload_index import is_spelt
from bayplan._objects import NODE, POD, Kind, Pod
from bayplan._release import Emulation, Release
from bayplan._wording import counted
from bayplan._world.forking import Forkable, forked

from .explain import Explanation
from .explain.question import explain_pod
from .replay.loop import Replay, check_workloads
from .replay.results import ReplayEvent, ReplayJob, ReplayResult, columns
from .replay.traces import Traces
from .results import Placement, Result, placement, result_of
from .setup import Setup

T = TypeVar("T")
P = TypeVar("P", bound=Plugin)
Sources = Source | Iterable["Sources"]
Plugins = Iterable[str | os.PathLike[str] | type[Plugin]]


class Simulation(Forkable):
    """The scheduler on a cluster in memory, with a clock that moves only when it is asked to.

    Objects are files, folders, dicts, or lists of those. `config` is a KubeSchedulerConfiguration,
    as a file or a dict. `plugins` are classes, files, modules or names, enabled as by `--plugin`.
    `admission_plugins` are the API server's, as for `--enable-admission-plugins`.
    Without `emulated_version`, such as "1.36", the release is found in the objects.
    With `timed` it is a replay: pods arrive and finish at their times, kubelets run, and CSV
    files are read, with `gpu_shares` as for `--gpu-shares`.
    A name may be written `namespace/name`. Bad input raises `InputError`.
    """

    def __init__(
        self,
        *objects: Sources,
        config: Source | None = None,
        plugins: Plugins = (),
        seed: int = 0,
        namespace: str = "default",
        admission_plugins: Iterable[str] = (),
        emulated_version: str | None = None,
        feature_gates: Mapping[str, bool] | None = None,
        timed: bool = False,
        gpu_shares: str | None = None,
    ) -> None:
        if isinstance(admission_plugins, str):
            raise InputError(f"admission_plugins must be a list: write [{admission_plugins!r}]")
        if isinstance(plugins, str | os.PathLike | type):
            raise InputError(f"plugins must be a list: write plugins=[{plugins!r}]")
        if not isinstance(emulated_version, str | None):
            raise InputError('emulated_version must be text, as in "1.36"')
        gates = {} if feature_gates is None else feature_gates
        if not (isinstance(gates, Mapping) and all(type(on) is bool for on in gates.values())):
            raise InputError('feature_gates must be a dict, as in {"PodLevelResources": False}')
        configuration = read_configuration(_plain(config), plugins=map(_plain, plugins))
        self._timed, self._gpu_shares = timed, gpu_shares
        if gpu_shares is not None and not timed:
            raise InputError("gpu_shares needs timed=True")
        sources, traces = self._sources(objects)
        setup = Setup(
            sources=sources,
            timed=timed,
            seed=seed,
            namespace=namespace,
            admission_plugins=tuple(admission_plugins),
            emulation=Emulation(emulated_version, gates),
        )
        self._world = setup.world(configuration)
        self._generated_names = self._world.inventory.generated_names
        self._replay = Replay(self._world, traces) if timed else None
        self._wait(self._replay.start() if self._replay else self._world.catch_up())

    # Scheduling

    def run(self) -> Result:
        """Schedule until nothing can move. The clock jumps over backoffs and waits or, if the
        simulation is timed, to the end of all that is to happen."""
        self._run_until(inf)
        return self.result()

    def step(self) -> Placement | None:
        """Try the next pod in the queue. None if no pod is ready. The clock stands still."""
        return self._wait(self._step())

    def advance(self, seconds: float) -> None:
        """Schedule while this much time passes. Timeouts and plugins' background work fall due."""
        if not (isfinite(seconds) and seconds >= 0):
            raise InputError(f"the clock can advance by zero or more seconds, not {seconds!r}")
        self._run_until(self._world.time + seconds)

    def jump(self) -> bool:
        """Schedule what is ready, and go to the next moment at which a pod or node does something.
        No pod has been tried there yet. False if nothing more is to happen. Only if timed."""
        return self._wait(self._playing("jump").run(pause=True))

    def explain(self, pod: str | Pod) -> Explanation:
        """What the scheduler would do with a pod now, and why. Nothing changes."""
        return explain_pod(self._world, _name_of(pod))

    def __reduce__(self) -> tuple[Any, ...]:
        from bayplan._world.pickling import reduce_whole  # cloudpickle is seldom needed

        return reduce_whole(self)

    def fork(self) -> Self:
        """An independent copy, which goes on exactly as this simulation would."""
        return forked(self)

    # Changing the cluster. None of these schedules anything.

    def add(self, *objects: Sources) -> None:
        """Create objects. If one is bad, none is added.

        An object replaces the one of the same name, unless it is a workload or a NodePool.
        """
        world, warnings = self._world, Warnings()
        sources, traces = self._sources(objects)
        batch = world.inventory.read_apart(sources, warnings, self._generated_names)
        check_manifests(batch)
        application = Application(world, batch, {})
        if self._replay:
            application.check_scripts()
            check_workloads(application.workloads)
        application.apply()
        if self._replay:
            self._replay.take_in(application.workloads, traces)
        world.warnings.extend(warnings)
        self._generated_names = batch.generated_names
        self._apply_changes()

    def patch(self, kind: str, name: str, patch: Mapping[str, Any]) -> None:
        """Change an object in place with a JSON merge patch."""
        for workload in self._workloads(kind, name):
            raise InputError(f"no controller would act on a patch of {workload}: remove and add it")
        known, found = self._find(kind, name)
        meta = found.metadata
        try:
            self._wait(self._world.api.patch(known, meta.name, meta.namespace, patch))
        except ApiError as error:
            raise InputError(f"{known.kind} {name}: {error}") from None
        self._apply_changes()

    def remove(self, kind: str, name: str) -> None:
        """Delete an object. A node or workload takes its pods along, and none is replaced."""
        world = self._world
        for workload in (workloads := self._workloads(kind, name)):
            world.controller(WorkloadManager).remove(workload)
        if not workloads:
            known, found = self._find(kind, name)
            world.api.remove(known, found)
            for pod in world.controller(NodeController).pods_of({name}) if known is NODE else ():
                world.api.remove(POD, pod)
        self._apply_changes()

    # Reading

    @property
    def release(self) -> Release:
        """The release of Kubernetes that it decides as."""
        return self._world.configuration.release

    @property
    def now(self) -> float:
        """Virtual seconds since the epoch, as plugins get them from `handle.now()`."""
        return self._world.time

    @property
    def nodes(self) -> Nodes:
        """All nodes, as plugins see them. Copy a column to keep it past the next change."""
        return Nodes(self._world.scheduler.cluster)

    @property
    def pending(self) -> list[Pod]:
        """The pods that are not bound yet, in the order they came."""
        return self._world.pending_pods()

    def pod(self, name: str) -> Pod:
        """A pod as plugins see it."""
        namespace, _, short = name.rpartition("/")
        namespace = namespace or self._world.namespace
        found: Pod | None = self._world.api.find(POD, short, namespace)
        if found is None:
            raise InputError(f"there is no pod {short} in namespace {namespace}")
        return found

    def placement(self, pod: str | Pod) -> Placement:
        """Where a pod is, or why it is nowhere."""
        return placement(self._world, self.pod(_name_of(pod)))

    def result(self) -> Result:
        """All that has been decided so far."""
        result = result_of(self._world)
        return replace(result, warnings=self._replay.warnings()) if self._replay else result

    def history(self) -> ReplayResult:
        """All that has happened so far, as `bayplan replay -o json` gives it. Only if timed."""
        return self._playing("history").result()

    def jobs(self) -> dict[str, list[Any]]:
        """Columns for a data frame, with a row for each job that has arrived. Only if timed."""
        return columns(ReplayJob, self._playing("jobs").recorder.jobs(self.now))

    def events(self) -> dict[str, list[Any]]:
        """Columns for a data frame, with a row for each event so far. Only if timed."""
        return columns(ReplayEvent, self._playing("events").recorder.events)

    def plugin(self, cls: type[P], /, profile: str | None = None) -> P:
        """The running instance of a plugin class: that of the first profile, or a named one."""
        if not isinstance(cls, type):
            raise InputError(f"pass the plugin's class, not {cls!r}")
        profiles = self._world.scheduler.profiles.values()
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
        self._world.wait.close()

    def __repr__(self) -> str:
        nodes = counted(len(self.nodes), "node")
        pods = counted(len(self._world.api.objects[POD]), "pod")
        return f"<{type(self).__name__}: {nodes}, {pods}, {len(self.pending):,} pending>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _step(self) -> Placement | None:
        if (tried := await (self._replay or self._world).step()) is None:
            return None
        return placement(self._world, self._world.journal.decided.get(tried.uid, tried))

    def _run_until(self, time: float) -> None:
        self._wait(self._replay.run(time) if self._replay else self._world.run_until(time))

    def _playing(self, method: str) -> Replay:
        if self._replay is None:
            raise InputError(f"{method}() needs a simulation that was made with timed=True")
        return self._replay

    def _sources(self, objects: Iterable[Sources]) -> tuple[list[Any], Traces]:
        sources = list(_flat(objects))
        if self._timed:
            return (traces := Traces(sources, self._gpu_shares)).sources, traces
        if table := next((each for each in sources if isinstance(each, str) and is_csv(each)), ""):
            raise InputError(f"{table}: a CSV file is read only with timed=True")
        return sources, Traces(())

    def _find(self, kind: str, name: str) -> tuple[Kind[Any], Any]:
        api = self._world.api
        namespace, _, short = name.rpartition("/")
        kinds = [k for k in api.objects if kind.lower() in (k.kind.lower(), k.plural)]
        for known in kinds:
            home = (namespace or self._world.namespace) if known.namespaced else namespace
            if (found := api.find(known, short, home)) is not None:
                return known, found
        raise InputError(f"there is no {kind} {name}")

    def _workloads(self, kind: str, name: str) -> Sequence[Workload]:
        """None if the kind, however it is spelt, is that of no workload in the input."""
        workloads = self._world.workloads
        kinds = {each.kind for each in workloads.by_name.values()}
        if not any(is_spelt(each, kind) for each in kinds):
            return ()
        namespace, _, short = name.rpartition("/")
        return workloads.all_named(f"{namespace or self._world.namespace}/{kind}/{short}", "")

    def _apply_changes(self) -> None:
        if self._replay:
            self._replay.note_change()
        self._world.guard.cluster_changed()
        self._wait(self._world.catch_up())

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if not self._world.wait.close.alive:
            work.close()
            raise InputError("this simulation is closed")
        return self._world.wait(work)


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
