"""Which pod or workload a name on the command line stands for."""

from collections.abc import Sequence
from difflib import get_close_matches

from bayplan._errors import InputError
from bayplan._manifests.workload import Workload
from bayplan._manifests.workload_index import is_spelt, main_of
from bayplan._objects import POD, Pod
from bayplan._wording import some
from bayplan._world.world import World

POD_KINDS = ("pod", "pods", "po")


def subject_named(world: World, name: str) -> Pod | Workload:
    """A custom workload stands for its workers."""
    found = subjects_named(world, name)
    return found if isinstance(found, Pod) else main_of(found, name)


def subjects_named(world: World, name: str) -> Pod | Sequence[Workload]:
    """Only a custom workload comes to several: its sets of pods."""
    pods: dict[tuple[str, str], Pod] = world.api.objects[POD]
    *scope, short = name.split("/")
    if scope and scope[-1] in POD_KINDS and (scope[-1], short) not in pods:
        scope.pop()
    home = scope[0] if scope else world.namespace
    if len(scope) < 2 and (pod := pods.get((home, short))) and not pod.finished:
        return pod
    if len(scope) > 1 or (scope and _is_workload_kind(world, scope[0])):
        return world.workloads.all_named("/".join([*scope, short]), world.namespace)
    known = world.workloads.names()
    keys = [key for key in known if key.startswith(f"{home}/") and key.endswith(f"/{short}")]
    if len(keys) > 1:
        raise InputError(f"{name!r} could mean {' or '.join(keys)}")
    if not keys:
        raise InputError(_not_found(short, home, pods, world))
    return known[keys[0]]


def _is_workload_kind(world: World, spelt: str) -> bool:
    return any(is_spelt(kind, spelt) for kind in world.workloads.kinds)


def _not_found(name: str, namespace: str, pods: dict[tuple[str, str], Pod], world: World) -> str:
    message = f"there is no pod or workload {name} in namespace {namespace}"
    if name in POD_KINDS or _is_workload_kind(world, name):  # As in `kubectl describe pod web-0`
        return f"{message}; join a kind to its name, as in {name}/NAME"
    known = [*pods, *((each.namespace, each.name) for each in world.workloads.by_name.values())]
    nearby = [other for home, other in known if home == namespace and other != name]
    guesses = [f"{home}/{name}" for home, other in known if other == name and home != namespace]
    if guesses := guesses or get_close_matches(name, nearby, 3, 0.75):
        return f"{message}; there is {some(guesses)}"
    return f"{message} (pods that have finished do not count)"
