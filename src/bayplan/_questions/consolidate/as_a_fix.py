"""`--for` as one of the fixes of `explain`, where the room exists but is scattered."""

from shlex import quote

from msgspec.structs import replace

from bayplan._errors import InputError
from bayplan._objects import POD
from bayplan._world.world import World

from ..explain import Explanation, Fix
from .making_room import make_room
from .scope import Request
from .search import Deadline
from .wanted import lacking, pods_named

_MOST_PLANS, _MOST_PODS, _SECONDS = 5, 5000, 2


class RoomFixes:
    """`explain` must stay quick, so only a few pods of a cluster of modest size get a plan."""

    def __init__(self, world: World) -> None:
        self._world, self._asked = world, 0

    def __call__(self, answer: Explanation) -> Explanation:
        world, groups = self._world, answer.node_groups
        is_short = any(each.is_lack_of_room for group in groups for each in group.blockers)
        if answer.fixes is None or answer.running_on or answer.preemption or not is_short:
            return answer
        self._asked, name = self._asked + 1, f"{answer.namespace}/pod/{answer.name}"
        if self._asked > _MOST_PLANS or lacking(world, pods_named(world, name)):
            return answer
        command = f"bayplan consolidate --for {quote(answer.key)}"
        if len(world.api.objects[POD]) > _MOST_PODS:
            note = f"enough is free on all nodes together, and {command} looks for moves"
            return replace(answer, notes=(*answer.notes, note))
        try:
            room, _ = make_room(world.fork(), name, Request(), Deadline(_SECONDS))
        except InputError:  # A plugin holds something that cannot be copied.
            return answer
        if not room.moves:
            return answer
        changes = (
            f"move {m.namespace}/{m.name} from {m.from_node} to {m.node}" for m in room.moves
        )
        fix, fixes = Fix(tuple(changes), 1, room.pods[answer.key], command), list(answer.fixes)
        for index, other in enumerate(fixes):
            if other.changes[0].startswith("move "):
                fixes[index] = (
                    replace(other, command=command) if other.changes == fix.changes else fix
                )
                return replace(answer, fixes=tuple(fixes))
        return replace(answer, fixes=(fix, *fixes))
