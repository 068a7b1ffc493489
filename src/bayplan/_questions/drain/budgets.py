"""What the eviction API would say. Preemption only weighs budgets; eviction obeys them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from bayplan._cluster import SelectorIndex
from bayplan._manifests import is_ready
from bayplan._objects import DISRUPTION_BUDGET, Pod
from bayplan._objects.groups import PodDisruptionBudget
from bayplan._objects.podspec import PodStatus
from bayplan._objects.selectors import compile_selector
from bayplan._questions.api import Key
from bayplan._wording import counted

from .records import Concern
from .run import DrainRun

_STARTED = PodStatus(phase="Running")


def review(run: DrainRun) -> tuple[list[Concern], list[Concern]]:
    """The budgets that stop the drain, and those that only slow it."""
    blocking: list[Concern] = []
    slowing: list[Concern] = []
    placed = {pod.uid for pod in run.placed_first}
    covering: defaultdict[Pod, list[str]] = defaultdict(list)
    for budget, covered in _budgets(run, placed):
        name, status = f"{budget.metadata.namespace}/{budget.metadata.name}", budget.status
        for pod in covered:
            covering[pod].append(name)
        lenient = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow" or (
            status.current_healthy >= status.desired_healthy > 0
        )
        drawing = [pod for pod in covered if pod.uid in placed or is_ready(pod) or not lenient]
        allowed = status.disruptions_allowed
        if len(drawing) <= allowed:
            continue
        stuck = sum(run.moves[pod].node is None for pod in drawing)
        keys, at_a_time = tuple(pod.key for pod in drawing), counted(allowed, "eviction")
        if not allowed:
            health = f"{status.current_healthy:,} healthy, {status.desired_healthy:,} required"
            blocking.append(Concern("Budget", f"{name} allows no eviction ({health})", keys))
        elif stuck >= allowed:
            message = f"{name} allows {at_a_time}, and no more while the replacements are Pending"
            blocking.append(Concern("Budget", message, keys))
        else:
            message = f"{name} allows {at_a_time} at a time: the rest wait for ready replacements"
            slowing.append(Concern("Budget", message, keys))
    overlaps: defaultdict[str, list[str]] = defaultdict(list)
    for pod, names in covering.items():
        if len(names) > 1:
            overlaps[" and ".join(names)].append(pod.key)
    for both, pods in overlaps.items():
        message = f"{both} overlap, and a pod under two budgets cannot be evicted"
        blocking.append(Concern("Budget", message, tuple(pods)))
    return blocking, slowing


def _is_guarded(pod: Pod) -> bool:
    """A pod that has not started is evicted freely. One with no status is taken to be running."""
    return not (pod.terminating or (pod.status.phase == "Pending" and pod.status.conditions))


def _budgets(run: DrainRun, placed: set[str]) -> Iterator[tuple[PodDisruptionBudget, list[Pod]]]:
    """Those that cover evicted pods, and the pods. A budget has the status that it reaches once
    the pods placed ahead of the drain are ready."""
    loaded, budgets = run.scene.input, run.scene.engine.api.objects[DISRUPTION_BUDGET]
    index = SelectorIndex[Key]()
    for key, budget in budgets.items():
        index.add(key, compile_selector(budget.spec.selector), [key[0]])
    evicted = {pod for pod in run.evicted if pod.uid in placed or _is_guarded(pod)}
    namespaces = {pod.namespace for pod in evicted} & {namespace for namespace, _ in budgets}
    members: defaultdict[Key, list[Pod]] = defaultdict(list)
    for pod in run.before:
        for key in index.matching(pod.namespace, pod.labels) if pod.namespace in namespaces else ():
            members[key].append(pod)

    def started(pods: Iterable[Pod]) -> list[Pod]:
        return [replace(pod, status=_STARTED) if pod.uid in placed else pod for pod in pods]

    def is_changed(pod: Pod) -> bool:
        workload = loaded.workload_of(pod)
        return pod.uid in placed or bool(
            workload and (workload.scaled_to is not None or workload.is_applied)
        )

    written = loaded.budgets(started(pod for pod in run.before if pod.namespace in namespaces))
    known = {(each.metadata.namespace, each.metadata.name): each for each in written}
    for key, pods in sorted(members.items()):
        if not (covered := [pod for pod in pods if pod in evicted]):
            continue
        budget = budgets[key]
        stale = budget.status.observed_generation < budget.metadata.generation
        if key in known:
            yield known[key], covered
        elif stale or any(map(is_changed, pods)):
            yield loaded.recounted(budget, started(pods)), covered
        else:  # The real controller knows more: custom resources' replica counts, for one.
            yield budget, covered
