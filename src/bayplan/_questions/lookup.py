"""Which pod or workload a name on the command line stands for."""

from difflib import get_close_matches

from bayplan._errors import InputError
from bayplan._manifests.catalog import WORKLOADS
from bayplan._manifests.workload import Workload
from bayplan._objects import POD, Pod
from bayplan._wording import some
from bayplan._world.world import World

POD_KINDS = ("pod", "pods", "po")
_WORKLOAD_KINDS = {
    name for k, short in WORKLOADS.items() for name in (short, k.kind.lower(), k.plural)
}


def subject_named(world: World, name: str) -> Pod | Workload:
    pods: dict[tuple[str, str], Pod] = world.api.objects[POD]
    *scope, short = name.split("/")
    if scope and scope[-1] in POD_KINDS and (scope[-1], short) not in pods:
        scope.pop()
    home = scope[0] if scope else world.namespace
    if len(scope) < 2 and (pod := pods.get((home, short))) and not pod.finished:
        return pod
    if len(scope) > 1 or (scope and scope[0].lower().partition(".")[0] in _WORKLOAD_KINDS):
        workloads = [world.workloads.named("/".join([*scope, short]), world.namespace)]
    else:
        workloads = [
            w for w in world.workloads.by_name.values() if (w.namespace, w.name) == (home, short)
        ]
    if len(workloads) > 1:
        raise InputError(f"{name!r} could mean {' or '.join(map(str, workloads))}")
    if not workloads:
        raise InputError(_not_found(short, home, pods, world))
    return workloads[0]


def _not_found(name: str, namespace: str, pods: dict[tuple[str, str], Pod], world: World) -> str:
    message = f"there is no pod or workload {name} in namespace {namespace}"
    if name in POD_KINDS or name in _WORKLOAD_KINDS:  # As in `kubectl describe pod web-0`
        return f"{message}; join a kind to its name, as in {name}/NAME"
    known = [*pods, *((each.namespace, each.name) for each in world.workloads.by_name.values())]
    nearby = [other for home, other in known if home == namespace and other != name]
    guesses = [f"{home}/{name}" for home, other in known if other == name and home != namespace]
    if guesses := guesses or get_close_matches(name, nearby, 3, 0.75):
        return f"{message}; there is {some(guesses)}"
    return f"{message} (pods that have finished do not count)"
