"""An input, loaded into an engine. Every offline question is asked of one."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any, Self

import msgspec

from bayplan import _manifests
from bayplan._config import DEFAULT_PLUGINS, Configuration
from bayplan._documents import Source
from bayplan._errors import InputError
from bayplan._manifests import coverage_warnings
from bayplan._objects import KINDS, NODE, POD, Kind, Pod

from .blocking import Blocking
from .engine import Engine
from .explain import Explainer, Explanation
from .journal import Journal, pending_pods
from .lookup import pods_named
from .node_selection import NodeSelection
from .progress import Progress, no_progress
from .results import Result
from .whatif import SpareNodes, WhatIf, daemon_quota_warnings, remove_nodes, with_added

ClusterReader = Callable[[Sequence[Kind[Any]]], Iterable[tuple[str, str, bytes]]]
"""Reads a live cluster: the version, kind and JSON of each object of the kinds asked for."""

_NO_CHANGES = WhatIf()
_LONG_QUEUE = 1000  # A shorter one is not worth a progress bar.


class Scene:
    def __init__(
        self,
        configuration: Configuration,
        sources: Iterable[Source],
        *,
        seed: int,
        namespace: str,
        call_extenders: bool = False,
        cluster: ClusterReader | None = None,
        what_if: WhatIf = _NO_CHANGES,
        rivals: Iterable[Configuration] = (),
        progress: Progress = no_progress,
    ) -> None:
        """`rivals` are the configurations that `again` will get. What they read is loaded too."""
        self.namespace, self.seed, self.what_if = namespace, seed, what_if
        self.progress = progress
        self.removal = NodeSelection.of(what_if.remove_nodes)
        self._call_extenders, self._live = call_extenders, cluster is not None
        self._new_engine(configuration)
        readers = [self.engine, *(Engine(self._usable(c), seed, Journal()) for c in rivals)]
        kinds = dict.fromkeys(kind for each in readers for kind in each.scheduler.kinds)
        extra_kinds = [kind for kind in kinds if kind not in KINDS]
        self._wanted = [*_manifests.CLUSTER_KINDS, *extra_kinds]
        with progress("Reading the cluster" if cluster else "Reading", None):
            self.input = _manifests.load(
                sources,
                cluster=cluster(self._wanted) if cluster else (),
                namespace=namespace,
                extra_kinds=extra_kinds,
                whole={kind for each in readers for kind in each.scheduler.whole},
                scale=what_if.scale,
            )
            self.spare_nodes = SpareNodes(self.input)
            self._load_engine(check=True)

    def again(
        self,
        configuration: Configuration | None = None,
        *,
        add_nodes: Mapping[str, int] | None = None,
        without_nodes: Collection[str] = (),
    ) -> Self:
        """Another scene of the same input as it was at first. Nothing is read a second time."""
        other = copy.copy(self)
        other.what_if = replace(
            self.what_if, add_nodes={**self.what_if.add_nodes, **(add_nodes or {})}
        )
        with self.progress("Setting up", None):
            other._new_engine(configuration or self.configuration)
            other._load_engine(without_nodes=without_nodes)
        return other

    @contextmanager
    def as_one_task(self, task: str) -> Iterator[None]:
        """Show one line of progress for many runs, which may each be too short to show any."""
        progress, self.progress = self.progress, no_progress
        try:
            with progress(task, None):
                yield
        finally:
            self.progress = progress

    def run(self, task: str = "Placing pods") -> Result:
        """Place pending pods in queue order until nothing moves."""
        self.settle(task)
        result = self.journal.result(self.engine, self._seconds, self.all_warnings())
        return msgspec.structs.replace(result, lost=tuple(self.lost))

    def all_warnings(self) -> tuple[str, ...]:
        """`warnings`, which are known once the input is loaded, and those that came up since."""
        later = (*self.input.warnings, *self.engine.fault_warnings())
        return tuple(dict.fromkeys((*self.warnings, *later)))

    def settle(self, task: str) -> None:
        """As `run`, for a caller that looks at the engine itself."""
        waiting, before = len(self.engine.scheduler.queue.entries), len(self.journal.decided)
        with (self.progress if waiting > _LONG_QUEUE else no_progress)(task, waiting) as advance:
            self.journal.on_progress = lambda decided: advance(decided - before)
            started = perf_counter()
            self.wait(self.engine.run_until())
            self._seconds += perf_counter() - started
        self.journal.on_progress = None

    def put(self, made: Iterable[tuple[Kind[Any], Any]]) -> None:
        """Create or update objects. Nothing is scheduled yet."""
        for kind, each in made:
            self.engine.api.put(kind, each)
        self.engine.cluster_changed()
        self.wait(self.engine.catch_up())

    def explain(self, *pods: str) -> list[Explanation]:
        """Judge each pod alone against the cluster as it is. By default, every pending pod."""
        return list(self.explanations(pods))

    def explanations(
        self, names: Sequence[str], *, node: str | None = None, brief: int | None = None
    ) -> Iterator[Explanation]:
        """As `explain`, but one at a time. A wrong name raises at once. See `Explainer`."""
        explainer = Explainer(self.engine.scheduler, node, brief)
        named = [pods_named(name, self.namespace, self.engine.api, self.input) for name in names]
        pods = {pod.uid: pod for each in named or [pending_pods(self.engine)] for pod in each}
        in_full = set(pods) if len(pods) == 1 else {each[0].uid for each in named}
        return (self.wait(explainer.explain(p, alone=uid in in_full)) for uid, p in pods.items())

    def pod(self, name: str) -> Pod:
        namespace, _, short = name.rpartition("/")
        pod: Pod | None = self.engine.api.find(POD, short, namespace or self.namespace)
        if pod is None:
            raise InputError(f"there is no pod {short} in namespace {namespace or self.namespace}")
        return pod

    def _usable(self, configuration: Configuration) -> Configuration:
        if configuration.extenders and not self._call_extenders:
            return _without_extenders(configuration)
        return configuration

    def _new_engine(self, configuration: Configuration) -> None:
        self.configuration = self._usable(configuration)
        self.journal = Journal()
        self.engine = Engine(self.configuration, self.seed, self.journal)
        self.wait = Blocking()
        self._seconds = 0.0

    def _load_engine(self, *, without_nodes: Collection[str] = (), check: bool = False) -> None:
        engine, counts = self.engine, self.what_if.add_nodes.items()
        added = [each for pool, count in counts for each in self.spare_nodes.take(pool, count)]
        objects = with_added(self.input.objects, added)
        if check:
            self.removal.check(objects[NODE])
        engine.replacement = self.input.replacement
        engine.api.load(objects)
        self.wait(engine.catch_up())
        gone = [n for n in objects[NODE] if n in self.removal or n.name in without_nodes]
        self.lost, notes = remove_nodes(engine, self.input, gone)
        self.wait(engine.catch_up())
        self.warnings = [
            *self.configuration.warnings,
            *self._snapshot_warnings(),
            *self.input.warnings,
            *notes,
            *daemon_quota_warnings(engine, self.input, added),
        ]

    def _snapshot_warnings(self) -> Iterator[str]:
        if (coverage := self.input.coverage) is None:
            return
        yield from coverage_warnings(coverage, self._wanted, self.input.objects[POD])
        names = {name for profile in self.configuration.profiles for name in profile.plugins}
        if not self._live and (names - set(DEFAULT_PLUGINS) or self.configuration.extenders):
            yield (
                "a snapshot keeps only the fields and annotations that the stock plugins read, so "
                "a plugin or extender that reads others may decide otherwise on the cluster"
            )


def _without_extenders(configuration: Configuration) -> Configuration:
    warnings = list(configuration.warnings)
    for spec in configuration.extenders:
        if spec.filter_verb or spec.prioritize_verb or spec.preempt_verb:
            theirs = ", ".join(r.name for r in spec.managed_resources if r.ignored_by_scheduler)
            effect = f"nothing checks {theirs}" if theirs else "the scheduler may decide otherwise"
            warnings.append(
                f"extender {spec.url_prefix} is left out, so {effect}; --call-extenders asks it"
            )
    return replace(configuration, extenders=(), warnings=tuple(warnings))
