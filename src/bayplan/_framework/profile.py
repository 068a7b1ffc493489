"""Runs one profile's plugins at each extension point, in order and by upstream's failure rules.

Whatever a plugin raises leaves here as a `PluginError` that names it.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from inspect import signature
from typing import Any, NamedTuple, Self

import numpy as np

from bayplan._cluster import Floats, Ints, Mask, Node, Nodes, Nominations
from bayplan._errors import InputError
from bayplan._objects import Pod

from .answers import SKIP, Gang, Nominate, Only, PluginError, Reject, SchedulingError, Scores, Wait
from .cycle import Cycle, Diagnosis
from .handle import Handle
from .hooks import BoundHook, Timing, bind_hook, is_built_in
from .plugin import HOOKS_AT, Plugin, ProfileSpec, extends

log = logging.getLogger("bayplan")

MAX_WAIT_SECONDS = 15 * 60
# Filtering with nominated pods added costs more for each node. It is done on the whole view only
# where at least one node in this many has such pods, and otherwise on those nodes alone.
_FEW_NOMINATED = 8


class Refusal(NamedTuple):
    """A plugin's objection to a pod as a whole."""

    plugin: str
    reason: str
    resolvable: bool = True
    code: str = ""


class Narrowing(NamedTuple):
    nodes: frozenset[str]
    plugins: tuple[str, ...]

    @property
    def reason(self) -> str:
        return f"node(s) didn't satisfy plugin(s) [{' '.join(sorted(self.plugins))}]"


class Profile:
    def __init__(
        self,
        spec: ProfileSpec,
        handle_for: Callable[["Profile", str], Handle],
        nominations: Nominations,
        timing: Timing | None = None,
    ) -> None:
        self.name = spec.name
        self.percentage = spec.percentage_of_nodes_to_score
        self.weights = dict(spec.weights)
        self.ranks_nodes = bool(spec.points.get("score"))
        self._nominations = nominations
        enabled = dict.fromkeys(name for names in spec.points.values() for name in names)
        self.plugins = {name: _create(spec, name, handle_for(self, name)) for name in enabled}
        self._untimed = self._bind(spec, None)
        self._hooks = self._untimed, self._bind(spec, timing)
        """Indexed by whether the cycle is timed."""
        self.has_gangs = self.has("declare_gang")

    def has(self, hook: str) -> bool:
        return bool(self._untimed[hook])

    def plugins_at(self, hook: str) -> list[Plugin]:
        return [plugin for _, _, plugin in self._untimed[hook]]

    def node_local_plugins(self, cycle: Cycle, nodes: Nodes) -> set[str]:
        built_in = filter(is_built_in, self.plugins.values())
        return {each.name for each in built_in if each._is_node_local(cycle, nodes)}

    def only(self, names: Collection[str], also: Any = None) -> Self:
        """A copy that runs some of the plugins, after the `filter` and `score` of one more."""
        hooks = {h: [each for each in at if each[0] in names] for h, at in self._untimed.items()}
        part = copy(self)
        if also is not None:
            part.weights = self.weights | {also.name: 1}
            for hook in ("filter", "score"):
                hooks[hook].insert(0, (also.name, getattr(also, hook), also))
        part._untimed, part._hooks = hooks, (hooks, hooks)
        return part

    def pre_enqueue(self, pod: Pod) -> Refusal | None:
        for name, call, _ in self._untimed["pre_enqueue"]:
            try:
                answer = call(pod)
            except Exception as error:
                raise PluginError(name, "pre_enqueue", error) from error
            if answer is not None:
                return Refusal(name, answer.reason, code=answer.code)
        return None

    def sort_key(self, pod: Pod, since: float) -> tuple[Any, ...]:
        name, call, _ = self._untimed["sort_key"][0]
        try:
            key: tuple[Any, ...] = call(pod, since)
        except Exception as error:
            raise PluginError(name, "queue_sort", error) from error
        return key

    def pre_filter(self, cycle: Cycle, nodes: Nodes) -> Refusal | Narrowing | None:
        """After a resolvable refusal the other plugins still run: preemption needs their state."""
        refusal: Refusal | None = None
        narrowing: Narrowing | None = None
        for name, call, _ in self._hooks[cycle._timed]["pre_filter"]:
            try:
                answer = call(cycle, nodes)
            except Exception as error:
                raise PluginError(name, "pre_filter", error) from error
            if answer is SKIP:
                cycle._skipped.add(name)
            elif isinstance(answer, Only):
                names, plugins = narrowing or (frozenset(answer.names), ())
                narrowing = Narrowing(names.intersection(answer.names), (*plugins, name))
                if not narrowing.nodes:
                    if plugins:
                        return Refusal(name, f"{narrowing.reason} simultaneously", False)
                    return Refusal(name, f"node(s) didn't satisfy plugin {name}", False)
            elif answer is not None:
                refusal = Refusal(name, answer.reason, answer.resolvable, answer.code)
                if not answer.resolvable:
                    break
        return refusal or narrowing

    def objections(
        self, cycle: Cycle, nodes: Nodes
    ) -> list[tuple[str, Reject | Only | PluginError]]:
        """`pre_filter` for a thorough look: all plugins run, and one that refuses the pod or
        breaks is left out of `filter`."""
        objections = []
        for name, call, _ in self._untimed["pre_filter"]:
            try:
                answer = call(cycle, nodes)
            except Exception as error:
                answer = PluginError(name, "pre_filter", error)
            if not (answer is None or isinstance(answer, Only)):
                cycle._skipped.add(name)
            if not (answer is None or answer is SKIP):
                objections.append((name, answer))
        return objections

    def filter(self, cycle: Cycle, nodes: Nodes, *, thorough: bool = False) -> Diagnosis:
        """A node must pass both with the pods nominated for it and, as they may never come,
        without them. When `thorough`, every plugin sees every node."""
        diagnosis, cycle.thorough = Diagnosis(nodes), thorough
        if not (
            self._nominations.by_uid and (ahead := self._nominations.ahead_of(cycle.pod, nodes))
        ):
            self._filter(cycle, diagnosis, thorough)
            return diagnosis
        has_nominated, with_nominated = ahead
        if thorough or _FEW_NOMINATED * np.count_nonzero(has_nominated) < len(nodes):
            self._filter_part(cycle, diagnosis, with_nominated, has_nominated)
            self._filter(cycle, diagnosis, thorough)
        else:  # This order gives the same answer, and often leaves no node for the second pass.
            diagnosis.nodes = with_nominated
            self._filter(cycle, diagnosis, thorough)
            diagnosis.nodes = nodes
            self._filter_part(cycle, diagnosis, nodes, has_nominated & diagnosis.feasible)
        return diagnosis

    def _filter_part(self, cycle: Cycle, diagnosis: Diagnosis, nodes: Nodes, which: Mask) -> None:
        if len(at := which.nonzero()[0]):
            self._filter(cycle, part := Diagnosis(nodes.take(at)), cycle.thorough)
            diagnosis.merge(part, at)

    def _filter(self, cycle: Cycle, diagnosis: Diagnosis, thorough: bool) -> None:
        nodes, skipped = diagnosis.nodes, cycle._skipped
        for name, call, plugin in self._hooks[cycle._timed]["filter"]:
            if name in skipped:
                continue
            view, at = nodes, None
            if not (plugin.cheap_filter or thorough or diagnosis.failed is None):
                at = (~diagnosis.failed).nonzero()[0]
                if not len(at):
                    return
                view = nodes.take(at)
            try:
                answer = call(cycle, view)
            except Exception as error:
                raise PluginError(name, "filter", error) from error
            if answer is not None:
                diagnosis.add(name, (answer,) if type(answer) is Reject else answer, at)

    async def post_filter(
        self, cycle: Cycle, diagnosis: Diagnosis, only: Collection[str] | None = None
    ) -> tuple[Nominate | None, str]:
        """What becomes of the pod's nomination (None: nothing), and the end of its message."""
        nominate, reasons = None, []
        for name, call, _ in self._hooks[cycle._timed]["post_filter"]:
            if only is not None and name not in only:
                continue
            try:
                answer = await call(cycle, diagnosis)
            except Exception as error:
                if isinstance(error, PluginError):  # A filter that preemption ran
                    raise
                raise PluginError(name, "post_filter", error) from error
            if isinstance(answer, Nominate):
                if answer.node:
                    return answer, answer.reason
                nominate = answer
            elif answer is not None:
                diagnosis.post_filter += (answer,)
                if not answer.resolvable:
                    return None, answer.reason
            if answer is not None and answer.reason:
                reasons.append(answer.reason)
        return nominate, ", ".join(reasons)

    def declare_gang(self, pod: Pod) -> tuple[str, Gang] | None:
        """With the name of the plugin that knows it."""
        return next(self._answers("declare_gang", pod), None)

    def count_room(self, cycle: Cycle, nodes: Nodes) -> Iterator[Ints]:
        return (room for _, room in self._answers("count_room", cycle, nodes))

    def preemptible(self, cycle: Cycle, nodes: Nodes) -> Iterable[Pod]:
        return next((pods for _, pods in self._answers("preemptible", cycle, nodes)), ())

    async def after_failure(self, cycle: Cycle) -> list[str]:
        notes = []
        for name, call, _ in self._untimed["after_failure"]:
            try:
                notes.append(await call(cycle))
            except PluginError:  # From a trial that the plugin asked for
                raise
            except Exception as error:
                raise PluginError(name, "after_failure", error) from error
        return [f"{note.rstrip('.')}." for note in notes if note]

    def _answers(self, hook: str, *arguments: Any) -> Iterator[tuple[str, Any]]:
        for name, call, _ in self._untimed[hook]:
            try:
                answer = call(*arguments)
            except Exception as error:
                raise PluginError(name, hook, error) from error
            if answer is not None:
                yield name, answer

    def score(self, cycle: Cycle, nodes: Nodes) -> list[tuple[str, Scores]]:
        """Each plugin's scores, before weights."""
        hooks = self._hooks[cycle._timed]
        skipped, scores, hook = set(), [], "pre_score"
        try:
            for name, call, _ in hooks["pre_score"]:
                if call(cycle, nodes) is SKIP:
                    skipped.add(name)
            hook = "score"
            for name, call, _ in hooks["score"]:
                if name not in skipped:
                    scores.append((name, call(cycle, nodes)))
        except Exception as error:
            raise PluginError(name, hook, error) from error
        return scores

    def total(self, scores: list[tuple[str, Scores]], size: int) -> tuple[Floats, int]:
        """The weighted sum, as the part that varies between nodes and the part that does not."""
        varying: Any = None
        constant, weights = 0, self.weights
        for name, part in scores:
            if isinstance(part, int):
                constant += weights[name] * part
                continue
            if weights[name] != 1 or part.dtype.kind != "f":
                part = part * float(weights[name])
            varying = part if varying is None else varying + part
        return np.zeros(size) if varying is None else varying, constant

    def reserve(self, cycle: Cycle, node: Node) -> Refusal | None:
        cycle._skipped = set()  # It now names the plugins that skip unreserve and pre_bind.
        for name, call, _ in self._hooks[cycle._timed]["reserve"]:
            try:
                answer = call(cycle, node)
            except Exception as error:
                raise PluginError(name, "reserve", error) from error
            if answer is SKIP:
                cycle._skipped.add(name)
            elif answer is not None:
                return Refusal(name, answer.reason)
        return None

    def unreserve(self, cycle: Cycle, node_name: str) -> None:
        for name, call, _ in reversed(self._untimed["unreserve"]):
            try:
                if name not in cycle._skipped:
                    call(cycle, node_name)
            except Exception:
                log.exception("plugin %s failed to unreserve %s", name, cycle.pod.key)

    def permit(self, cycle: Cycle, node: Node) -> Refusal | dict[str, float]:
        """A refusal, or the plugins that want to wait and for how long."""
        waits = {}
        for name, call, _ in self._hooks[cycle._timed]["permit"]:
            try:
                answer = call(cycle, node)
            except Exception as error:
                raise PluginError(name, "permit", error) from error
            if isinstance(answer, Wait):
                waits[name] = min(answer.seconds, MAX_WAIT_SECONDS)
            elif answer is not None:
                return Refusal(name, answer.reason)
        return waits

    def binds_plainly(self, cycle: Cycle) -> bool:
        """Whether no plugin has work to do before or after this pod is bound."""
        for name, _, _ in self._untimed["pre_bind"]:
            if name not in cycle._skipped:
                return False
        return not self._untimed["post_bind"]

    async def pre_bind(self, cycle: Cycle, node_name: str) -> Refusal | None:
        for name, call, _ in self._hooks[cycle._timed]["pre_bind"]:
            try:
                answer = None if name in cycle._skipped else await call(cycle, node_name)
            except Exception as error:
                raise PluginError(name, "pre_bind", error) from error
            if answer is not None:
                return Refusal(name, answer.reason)
        return None

    async def bind(self, cycle: Cycle, node_name: str) -> Refusal | None:
        for name, call, _ in self._hooks[cycle._timed]["bind"]:
            try:
                answer = await call(cycle, node_name)
            except Exception as error:
                raise PluginError(name, "bind", error) from error
            if answer is not SKIP:
                return None if answer is None else Refusal(name, answer.reason)
        raise SchedulingError("every Bind plugin skipped the pod; enable DefaultBinder")

    async def post_bind(self, cycle: Cycle, node_name: str) -> None:
        for name, call, _ in self._hooks[cycle._timed]["post_bind"]:
            try:
                await call(cycle, node_name)
            except Exception:
                log.exception("plugin %s failed after %s was bound", name, cycle.pod.key)

    def _bind(self, spec: ProfileSpec, timing: Timing | None) -> dict[str, list[BoundHook]]:
        return {
            hook: [
                bind_hook(self.plugins[name], hook, timing)
                for name in spec.points.get(point, ())
                if extends(spec.plugins[name], hook)
            ]
            for point, hooks in HOOKS_AT.items()
            for hook in hooks
        }


def _create(spec: ProfileSpec, name: str, handle: Handle) -> Plugin:
    kind = spec.plugins[name]
    try:
        signature(kind.__init__).bind(None)
    except TypeError:
        raise InputError(
            f"plugin {name}: __init__ must take no arguments; declare Args and read self.args"
        ) from None
    plugin = kind.__new__(kind)
    plugin.handle = handle
    try:
        args = spec.args.get(name)
        plugin.args = kind.Args() if args is None and kind.Args else args
        kind.__init__(plugin)
    except Exception as error:
        raise InputError(f"plugin {name} failed to start: {error!r}") from error
    return plugin
