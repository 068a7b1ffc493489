"""Which pod or workload a name on the command line stands for."""

from difflib import get_close_matches

from bayplan._errors import InputError
from bayplan._manifests import WORKLOADS, Input, Workload
from bayplan._objects import POD, Pod
from bayplan._wording import some

from .api import InMemoryApi

_POD_KINDS = ("pod", "pods", "po")
_WORKLOAD_KINDS = {
    name for k, short in WORKLOADS.items() for name in (short, k.kind.lower(), k.plural)
}


def subject_named(name: str, namespace: str, api: InMemoryApi, given: Input) -> Pod | Workload:
    pods: dict[tuple[str, str], Pod] = api.objects[POD]
    *scope, short = name.split("/")
    if scope and scope[-1] in _POD_KINDS and (scope[-1], short) not in pods:
        scope.pop()
    home = scope[0] if scope else namespace
    if len(scope) < 2 and (pod := pods.get((home, short))) and not pod.finished:
        return pod
    if len(scope) > 1 or (scope and scope[0].lower().partition(".")[0] in _WORKLOAD_KINDS):
        workloads = [given.workload("/".join([*scope, short]))]
    else:
        workloads = [w for w in given.workloads.values() if (w.namespace, w.name) == (home, short)]
    if len(workloads) > 1:
        raise InputError(f"{name!r} could mean {' or '.join(map(str, workloads))}")
    if not workloads:
        raise InputError(_not_found(short, home, pods, given))
    return workloads[0]


def pods_named(name: str, namespace: str, api: InMemoryApi, given: Input) -> list[Pod]:
    """A pod, or a workload's pods: those that are Pending if any are, else the first."""
    if isinstance(workload := subject_named(name, namespace, api, given), Pod):
        return [workload]
    # Preemption and what-ifs make pods that `workload.pods` does not list.
    listed = {pod.uid for pod in workload.pods}
    own = [
        pod
        for pod in api.objects[POD].values()
        if pod.namespace == workload.namespace
        and not (pod.finished or pod.terminating)
        and (pod.uid in listed or given.workload_of(pod) is workload)
    ]
    if not own:
        raise InputError(f"{workload} has no pod that is running or Pending")
    return [pod for pod in own if not pod.node_name] or own[:1]


def _not_found(name: str, namespace: str, pods: dict[tuple[str, str], Pod], given: Input) -> str:
    message = f"there is no pod or workload {name} in namespace {namespace}"
    if name in _POD_KINDS or name in _WORKLOAD_KINDS:  # As in `kubectl describe pod web-0`
        return f"{message}; join a kind to its name, as in {name}/NAME"
    known = [*pods, *((each.namespace, each.name) for each in given.workloads.values())]
    nearby = [other for home, other in known if home == namespace and other != name]
    guesses = [f"{home}/{name}" for home, other in known if other == name and home != namespace]
    if guesses := guesses or get_close_matches(name, nearby, 3, 0.75):
        return f"{message}; there is {some(guesses)}"
    return f"{message} (pods that have finished do not count)"
