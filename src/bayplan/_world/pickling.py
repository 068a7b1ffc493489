"""Pickles what `forking` copies. cloudpickle saves the code that no other process could import."""

import gc
import io
import pickle
import sys
from inspect import Parameter, signature
from pathlib import Path
from types import CellType, FunctionType
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import cloudpickle
import msgspec

from bayplan._config.discovery import FILE_MODULE_PREFIX
from bayplan._errors import InputError
from bayplan._objects import Kind

from .forking import is_global, recipe

# Kinds and classes are compared by identity, so one that returns to a process must be itself.
_by_token = WeakValueDictionary[str, Any]()


def reduce_whole(obj: object) -> tuple[Any, ...]:
    try:
        (pickler := _Pickler(data := io.BytesIO())).dump(obj)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"the simulation cannot be pickled: {error}") from error
    return _load, (data.getvalue(), pickler.plugin_folders)


def _load(data: bytes, plugin_folders: list[str]) -> Any:
    """A plugin's file may import its neighbours, here as when it was first loaded."""
    sys.path += [folder for folder in plugin_folders if folder not in sys.path]
    return pickle.loads(data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.plugin_folders: list[str] = []
        self._constants: dict[int, tuple[Any, str]] = {}
        """By id, the module and name of each Kind and sentinel that can be imported."""
        for home, module in list(sys.modules.items()):
            if home.startswith(FILE_MODULE_PREFIX):
                cloudpickle.register_pickle_by_value(module)
                self.plugin_folders.append(str(Path(module.__file__ or "").parent))
            elif not _is_private(home):
                for name, value in list(getattr(module, "__dict__", {}).items()):
                    if type(value) is object or issubclass(type(value), Kind):
                        self._constants.setdefault(id(value), (module, name))

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self._constants:
            return getattr, self._constants[id(obj)]
        if isinstance(obj, Kind):
            state = vars(obj) | {"_decoder": None}
            return _once, (_token(obj), object.__new__, type(obj)), state
        if isinstance(obj, CellType):
            return _empty_cell, (), gc.get_referents(obj), None, None, _fill_cell
        if type(obj) is type(msgspec.Struct) and (
            _is_private(obj.__module__) or not is_global(obj)
        ):
            return _reduce_struct_class(obj)
        parts = recipe(obj) or super().reducer_override(obj)
        if parts is NotImplemented or len(parts) < 6:
            return parts
        if isinstance(obj, FunctionType):
            # cloudpickle would give each closure its own copy of a variable that they share.
            return parts[0], (*parts[1][:-1], obj.__closure__), *parts[2:]
        parts[2][0].pop("__msgspec_cache__", None)  # msgspec leaves one on a dataclass it reads.
        return *parts[:2], (parts[5], parts[2]), None, None, _fill_class_once


def _is_private(module: str) -> bool:
    return module.startswith((FILE_MODULE_PREFIX, "__main__", "__mp_main__"))


def _empty_cell() -> CellType:
    return CellType()


def _fill_cell(cell: CellType, contents: list[Any]) -> None:
    for value in contents:
        cell.cell_contents = value


def _token(obj: object) -> str:
    token = next((token for token, known in _by_token.items() if known is obj), uuid4().hex)
    _by_token[token] = obj
    return token


def _once(token: str, make: Any, *args: Any) -> Any:
    return _by_token.get(token) or _by_token.setdefault(token, make(*args))


def _fill_class_once(cls: type, filling: tuple[Any, Any]) -> None:
    """cloudpickle would also refill a class that is in use, and so change the original."""
    fill, state = filling
    if not state[0].keys() - {"_abc_impl"} <= vars(cls).keys():
        fill(cls, state)


def _reduce_struct_class(cls: Any) -> tuple[Any, ...]:
    """cloudpickle cannot save one. Its methods come later, since they may refer to it."""
    fields = [
        (f.name, f.type, f.default, f.default_factory, f.encode_name)
        for f in msgspec.structs.fields(cls)
    ]
    config = cls.__struct_config__
    options = {name: getattr(config, name) for name in dir(config) if name[0] != "_"}
    kinds = {parameter.kind for parameter in signature(cls).parameters.values()}
    options |= {"bases": cls.__bases__, "kw_only": Parameter.KEYWORD_ONLY in kinds}
    members = {
        name: member
        for name, member in vars(cls).items()
        if name not in cls.__struct_fields__ and not name.startswith(("__struct", "__msgspec"))
    }
    if post_init := members.pop("__post_init__", None):
        members["_post_init"] = members.get("_post_init", post_init)
    args = _token(cls), _struct_class, cls.__name__, fields, options, bool(post_init)
    return _once, args, (_set_members, (members,)), None, None, _fill_class_once


def _struct_class(name: str, fields: Any, options: Any, has_post_init: bool) -> type:
    declared = [
        (field, kind, msgspec.field(default=default, default_factory=factory, name=key))  # type: ignore[call-overload]
        for field, kind, default, factory, key in fields
    ]
    # msgspec looks `__post_init__` up only now, before the real one is set.
    late = {"__post_init__": lambda self: cls._post_init(self)} if has_post_init else {}
    cls: Any = msgspec.defstruct(name, declared, namespace=late, **options)
    return cls  # type: ignore[no-any-return]


def _set_members(cls: type, state: tuple[dict[str, Any]]) -> None:
    for name, member in state[0].items():
        setattr(cls, name, member)
