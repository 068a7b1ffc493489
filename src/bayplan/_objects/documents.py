"""Objects as plain data again, for plugins that read and patch them through the API."""

from typing import Any

import msgspec

from .kind import Kind
from .meta import Object
from .node import NodeObject
from .pod import Pod, PodFields
from .unstructured import Doc, merge_patch


def document_of(kind: Kind[Any], obj: Any) -> Doc:
    """Only the fields that were read, unless the object was kept whole."""
    document: Doc
    if isinstance(obj, Pod):
        fields = PodFields(obj.metadata, obj.spec, obj.status)
        document = merge_patch(_plain(fields), obj.whole()) if obj.raw else _plain(fields)
        if obj.node_name:
            document.setdefault("spec", {})["nodeName"] = obj.node_name
    elif isinstance(obj, NodeObject):
        document = msgspec.json.decode(obj.raw) if obj.raw else _node_document(obj)
    else:
        document = _plain(obj.body if isinstance(obj, Object) else obj)
    return {"apiVersion": kind.api_version, "kind": kind.kind} | document


def _plain(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _node_document(node: NodeObject) -> Doc:
    sizes = {name: f"{size}{'m' * (name == 'cpu')}" for name, size in node.allocatable.items()}
    images = [{"names": [name], "sizeBytes": size} for name, size in node.images.items()]
    return {
        "metadata": _plain(node.metadata),
        "spec": {"taints": _plain(node.taints), "unschedulable": node.unschedulable},
        "status": {"allocatable": sizes, "images": images},
    }
