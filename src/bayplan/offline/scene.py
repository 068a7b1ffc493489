"""An input, loaded into an engine. Every offline question is asked of one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

from bayplan import manifests
from bayplan.config import Configuration
from bayplan.errors import InputError
from bayplan.objects import KINDS, POD, Pod

from .blocking import Blocking
from .engine import Engine
from .explain import Explanation, explain
from .journal import Journal, pending_pods
from .results import Result

Source = str | Path | Mapping[str, Any]


class Scene:
    def __init__(
        self,
        configuration: Configuration,
        sources: Iterable[Source],
        *,
        seed: int,
        namespace: str,
        call_extenders: bool = False,
    ) -> None:
        if configuration.extenders and not call_extenders:
            configuration = _without_extenders(configuration)
        self.namespace = namespace
        self.journal = Journal()
        self.engine = engine = Engine(configuration, seed, self.journal)
        self.input = manifests.load(
            sources,
            namespace=namespace,
            extra_kinds=[kind for kind in engine.scheduler.kinds if kind not in KINDS],
            whole=engine.scheduler.whole,
        )
        self.warnings = [*configuration.warnings, *self.input.warnings]
        engine.replacement = self.input.replacement
        engine.api.load(self.input.objects)
        self._seconds = 0.0
        self.wait = Blocking()
        self.wait(engine.catch_up())

    def run(self) -> Result:
        """Place pending pods in queue order until nothing moves."""
        started = perf_counter()
        self.wait(self.engine.run_until())
        self._seconds += perf_counter() - started
        return self.journal.result(self.engine, self._seconds, self.warnings)

    def explain(self, *pods: str) -> list[Explanation]:
        """Judge each pod alone against the cluster as it is. By default, every pending pod."""
        chosen = [self.pod(name) for name in pods] or pending_pods(self.engine)
        return [self.wait(explain(self.engine.scheduler, pod)) for pod in chosen]

    def pod(self, name: str) -> Pod:
        namespace, _, short = name.rpartition("/")
        pod: Pod | None = self.engine.api.find(POD, short, namespace or self.namespace)
        if pod is None:
            raise InputError(f"there is no pod {short} in namespace {namespace or self.namespace}")
        return pod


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
