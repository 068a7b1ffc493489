"""The JSON that extenders speak: `k8s.io/kube-scheduler/extender/v1`.

Requests have Go's field names. Replies are read as Go reads them: names in any case, and null as
absent. A reply of the wrong shape is a ValueError.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeVar

import msgspec

from bayplan._cluster import Node
from bayplan._framework import Candidate
from bayplan._objects import Pod

T = TypeVar("T")
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class _Reply(msgspec.Struct, frozen=True, rename=lambda name: name.replace("_", "")):
    pass


class _Name(_Reply, frozen=True):
    name: str = ""


class _Node(_Reply, frozen=True):
    metadata: _Name = _Name()


class _NodeList(_Reply, frozen=True):
    items: list[_Node] = []


class Filtered(_Reply, frozen=True):
    nodes: _NodeList = _NodeList()
    node_names: list[str] | None = None
    failed_nodes: dict[str, str] = {}
    failed_and_unresolvable_nodes: dict[str, str] = {}
    error: str = ""

    def passed(self, by_name: bool) -> list[str]:
        """Bare names count only from an extender that was sent bare names."""
        if by_name and self.node_names is not None:
            return self.node_names
        return [node.metadata.name for node in self.nodes.items]


class HostScore(_Reply, frozen=True):
    host: str = ""
    score: Int64 = 0


class _Victim(_Reply, frozen=True):
    uid: str = ""


class Victims(_Reply, frozen=True):
    pods: list[_Victim] = []
    num_pdb_violations: Int64 = 0


class Reviewed(_Reply, frozen=True):
    node_name_to_meta_victims: dict[str, Victims] = {}


class Bound(_Reply, frozen=True):
    error: str = ""


def nodes_request(pod: Pod, nodes: Iterable[Node], by_name: bool) -> bytes:
    """For filter and prioritize."""
    request: dict[str, Any] = {"Pod": _whole(pod), "Nodes": None, "NodeNames": None}
    if by_name:
        request["NodeNames"] = [node.name for node in nodes]
    else:
        items = [msgspec.Raw(node.object.raw or b"null") for node in nodes]
        request["Nodes"] = {"metadata": {}, "items": items}
    return msgspec.json.encode(request)


def preempt_request(pod: Pod, candidates: Sequence[Candidate], by_name: bool) -> bytes:
    victims = {
        each.node: {
            "Pods": [{"UID": victim.uid} if by_name else _whole(victim) for victim in each.victims],
            "NumPDBViolations": each.budget_violations,
        }
        for each in candidates
    }
    return msgspec.json.encode(
        {
            "Pod": _whole(pod),
            "NodeNameToVictims": None if by_name else victims,
            "NodeNameToMetaVictims": victims if by_name else None,
        }
    )


def bind_request(pod: Pod) -> bytes:
    names = {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid}
    return msgspec.json.encode(names | {"Node": pod.node_name})


def read_reply(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.convert(_folded(msgspec.Raw(body), msgspec.inspect.type_info(kind)), kind)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(f"{error} in {body[:80].decode(errors='replace')!r}") from None


def bind_accepted(body: bytes) -> bool:
    try:
        return not read_reply(body, Bound).error
    except ValueError:
        return False


_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw] | None)
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw] | None)


def _folded(raw: msgspec.Raw, kind: msgspec.inspect.Type) -> Any:
    """Plain data with field names in lower case. What is not read, most of a node, stays JSON."""
    match kind:
        case msgspec.inspect.StructType(fields=fields):
            types = {field.encode_name: field.type for field in fields}
            given = ((name.lower(), value) for name, value in (_FIELDS.decode(raw) or {}).items())
            folded = ((name, _folded(value, types[name])) for name, value in given if name in types)
            return {name: value for name, value in folded if value is not None}
        case msgspec.inspect.ListType(item_type=inner):
            return [_folded(item, inner) for item in _ITEMS.decode(raw) or ()]
        case msgspec.inspect.DictType(value_type=msgspec.inspect.StructType() as inner):
            return {key: _folded(item, inner) for key, item in (_FIELDS.decode(raw) or {}).items()}
    return msgspec.json.decode(raw)


def _whole(pod: Pod) -> msgspec.Raw | dict[str, Any]:
    if pod.raw is not None and pod.node_name == pod.spec.node_name and pod.metadata.uid:
        return msgspec.Raw(pod.raw)
    whole = pod.whole()  # The API server has not said so yet, or the pod is from a manifest.
    whole["metadata"]["uid"] = pod.uid
    if pod.node_name:
        whole["spec"]["nodeName"] = pod.node_name
    return whole
