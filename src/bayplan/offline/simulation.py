"""A cluster from files or dicts, with the scheduler running on it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from time import perf_counter
from typing import Any

from bayplan import manifests
from bayplan.cluster import Nodes
from bayplan.config import load_configuration
from bayplan.errors import InputError
from bayplan.framework import Plugin
from bayplan.objects import KINDS, POD, Pod

from .blocking import Blocking
from .engine import Engine
from .explain import Explanation, explain
from .journal import Journal, pending_pods
from .results import Result

Source = str | Path | Mapping[str, Any]


class Simulation:
    def __init__(
        self,
        *sources: Source,
        config: Source | None = None,
        plugins: Iterable[str | Path | type[Plugin]] = (),
        seed: int = 0,
        namespace: str = "default",
    ) -> None:
        configuration = load_configuration(config, plugins=plugins)
        self._namespace = namespace
        self._journal = Journal()
        self._engine = engine = Engine(configuration, seed, self._journal)
        self._input = manifests.load(
            sources,
            namespace=namespace,
            extra_kinds=[kind for kind in engine.scheduler.kinds if kind not in KINDS],
            whole=engine.scheduler.whole,
        )
        self.warnings = [*configuration.warnings, *self._input.warnings]
        engine.replacement = self._input.replacement
        engine.api.load(self._input.objects)
        self._seconds = 0.0
        self._wait = Blocking()
        self._wait(engine.catch_up())

    @property
    def nodes(self) -> Nodes:
        return Nodes(self._engine.scheduler.cluster)

    def run(self) -> Result:
        """Place pending pods in queue order until nothing moves."""
        started = perf_counter()
        self._wait(self._engine.run_until())
        self._seconds += perf_counter() - started
        return self._journal.result(self._engine, self._seconds, self.warnings)

    def explain(self, *pods: str) -> list[Explanation]:
        """Judge each pod alone against the cluster as it is. By default, every pending pod."""
        chosen = [self._pod(name) for name in pods] or pending_pods(self._engine)
        return [self._wait(explain(self._engine.scheduler, pod)) for pod in chosen]

    def _pod(self, name: str) -> Pod:
        namespace, _, short = name.rpartition("/")
        pod: Pod | None = self._engine.api.find(POD, short, namespace or self._namespace)
        if pod is None:
            raise InputError(f"there is no pod {short} in namespace {namespace or self._namespace}")
        return pod
