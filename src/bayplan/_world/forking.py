"""`forked(obj)`: an independent copy of an object graph, which shares whatever cannot change.

It follows pickle's protocol, as `copy.deepcopy` does, and differs from that in three ways. It
copies a container of shared objects in one step, which is what makes it fast. It copies closures
and bound methods, so that a plugin's callbacks act on the copy. And a NumPy view stays a view.

API objects, classes, modules and what they hold are shared. So are the instances of a class that
sets `shared_between_forks = True`, which promises that only their caches ever change.
"""

import asyncio
import copyreg
import gc
import sys
from ast import literal_eval
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import cache, lru_cache
from itertools import chain, count
from mmap import mmap
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    NoneType,
)
from typing import Any, Self, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

import msgspec
import numpy as np

from bayplan._errors import InputError
from bayplan._manifests.inventory import no_garbage_collection
from bayplan._objects import Fields, Kind

T = TypeVar("T")

_SHARED = (
    *(NoneType, int, float, complex, str, bytes, range, date, timedelta, PurePath, Enum),
    *(np.generic, np.dtype, type, CodeType, ModuleType, property, mmap, Fields, Kind),
)
_CACHED_FUNCTION = type(cache(len))
_DICT_VIEWS: dict[type, Any] = {
    type(view({})): view for view in (dict.keys, dict.values, dict.items)
}


def forked(obj: T) -> T:
    """Raises `InputError` if the graph holds something that cannot be copied."""
    with no_garbage_collection():
        return _Copier({}).copy(obj)


class Forkable:
    """Makes `copy.deepcopy` fork an object. Inside a pickle, it is only its attributes."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return _Copier(memo).copy(self)


def recipe(obj: Any) -> tuple[Any, ...] | None:
    """As `obj.__reduce__()`, for the objects that lack it or that it would copy wrongly."""
    if isinstance(obj, Forkable):
        return object.__new__, (type(obj),), vars(obj)
    if isinstance(obj, asyncio.Task):
        raise InputError(
            f"the simulation cannot be copied while {obj.get_name()} waits in handle.until, since "
            "Python cannot copy a coroutine: let it end with run() or advance() first"
        )
    if isinstance(obj, asyncio.Lock) and not obj.locked():  # It may remember its event loop.
        return asyncio.Lock, ()
    if isinstance(obj, WeakKeyDictionary | WeakValueDictionary):
        return type(obj), (), None, None, iter(obj.items())
    kind = type(obj)
    if kind is np.ndarray and type(base := obj.base) is np.ndarray and base.flags.forc:
        offset = obj.ctypes.data - base.ctypes.data
        return _view, (base, obj.shape, obj.dtype, offset, obj.strides, obj.flags.writeable)
    if kind is memoryview:
        return memoryview, (obj.tobytes() if obj.readonly else obj.obj,)
    if kind is mmap:  # A large input file
        return bytes, (obj[:],)
    if kind is MappingProxyType:
        return _proxy, tuple(gc.get_referents(obj))
    if kind in _DICT_VIEWS:
        return _DICT_VIEWS[kind], tuple(gc.get_referents(obj))
    if kind is _CACHED_FUNCTION and not is_global(obj):
        return _cached, (obj.__wrapped__, obj.cache_parameters())
    if kind is count:
        return count, literal_eval(f"{repr(obj)[6:-1]},")
    return (ref, (obj(),)) if kind is ref and obj() is not None else None


def is_global(named: Any) -> bool:
    """Whether a function or class is what its module and name lead to."""
    found = sys.modules.get(getattr(named, "__module__", ""))
    for name in getattr(named, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is named


class _Copier:
    def __init__(self, copies: dict[int, Any]) -> None:
        self._copies = copies
        """By the id of the original."""
        self._originals: list[object] = copies.setdefault(id(copies), [])
        """Kept alive, so that no id is used twice."""
        self._shared: set[type] = set()
        self._methods: dict[type, Callable[[Any], Any]] = {
            dict: self._dict,
            list: self._list,
            set: self._set,
            tuple: self._tuple,
            FunctionType: self._function,
            CellType: self._cell,
            MethodType: lambda bound: MethodType(bound.__func__, self.copy(bound.__self__)),
            BuiltinMethodType: self._built_in,
            np.ndarray: lambda array: array if _is_constant(array) else self._rebuilt(array),
            memoryview: lambda view: view if view.readonly else self._rebuilt(view),
        }

    def copy(self, obj: T) -> T:
        if (kind := type(obj)) in self._shared:
            return obj
        if (made := self._copies.get(id(obj))) is None:
            if kind not in self._methods and self._is_shared(kind):
                return obj
            made = self._note(obj, self._methods.setdefault(kind, self._rebuilt)(obj))
        return made  # type: ignore[no-any-return]

    def _note(self, obj: object, made: T) -> T:
        """The first copy wins, since a cycle may have led back to `obj` while it was being made."""
        self._originals.append(obj)
        return self._copies.setdefault(id(obj), made)  # type: ignore[no-any-return]

    def _is_shared(self, kind: type) -> bool:
        if (
            issubclass(kind, _SHARED)
            or kind is object
            or getattr(kind, "shared_between_forks", False)
            or (issubclass(kind, msgspec.Struct) and kind.__module__.startswith("bayplan._objects"))
        ):
            self._shared.add(kind)
        return kind in self._shared

    def _all_shared(self, items: Collection[Any]) -> bool:
        if self._shared.issuperset(map(type, items)):
            return True
        if (kinds := set(map(type, items))) == {tuple}:
            kinds = set(map(type, chain.from_iterable(items)))
        return all(map(self._is_shared, kinds))

    def _dict(self, obj: dict[Any, Any]) -> dict[Any, Any]:
        if self._all_shared(obj.values()) and self._all_shared(obj):
            return obj.copy()
        made: dict[Any, Any] = self._note(obj, {})
        made.update(zip(map(self.copy, obj), map(self.copy, obj.values()), strict=True))
        return made

    def _list(self, obj: list[Any]) -> list[Any]:
        made: list[Any] = self._note(obj, [])
        made += obj if self._all_shared(obj) else map(self.copy, obj)
        return made

    def _set(self, obj: set[Any]) -> set[Any]:
        return obj.copy() if self._all_shared(obj) else set(map(self.copy, obj))

    def _tuple(self, obj: tuple[Any, ...]) -> tuple[Any, ...]:
        return obj if self._shared.issuperset(map(type, obj)) else tuple(map(self.copy, obj))

    def _function(self, obj: FunctionType) -> FunctionType:
        if not (obj.__closure__ or obj.__defaults__ or obj.__kwdefaults__) or is_global(obj):
            return obj
        made = FunctionType(obj.__code__, obj.__globals__, closure=self.copy(obj.__closure__))
        made = self._note(obj, made)
        for name in ("__name__", "__qualname__", "__defaults__", "__kwdefaults__", "__dict__"):
            setattr(made, name, self.copy(getattr(obj, name)))
        return made

    def _cell(self, obj: CellType) -> CellType:
        made = self._note(obj, CellType())
        for contents in gc.get_referents(obj):  # An unset variable has none.
            made.cell_contents = self.copy(contents)
        return made

    def _built_in(self, obj: BuiltinMethodType) -> Any:
        """Such as `self.events.append`."""
        owner = self.copy(obj.__self__)
        return obj if owner is obj.__self__ else getattr(owner, obj.__name__)

    def _rebuilt(self, obj: Any) -> Any:
        if (parts := recipe(obj)) is None:
            if hasattr(obj, "__deepcopy__") and type(obj) is not np.ndarray:
                return obj.__deepcopy__(self._copies)
            parts = _reduced(obj)
        if isinstance(parts, str):  # The name of a global
            return obj
        state, items, pairs = (*parts, None, None, None)[2:5]
        made = parts[0](*map(self.copy, parts[1]))
        if (first := self._note(obj, made)) is not made:
            return first
        if state is not None:
            _set_state(made, self.copy(state))
        for item in items or ():
            made.append(self.copy(item))
        for key, value in pairs or ():
            made[self.copy(key)] = self.copy(value)
        return made


def _reduced(obj: Any) -> Any:
    reduce = copyreg.dispatch_table.get(kind := type(obj))
    with suppress(TypeError):
        return reduce(obj) if reduce else obj.__reduce_ex__(4)
    raise InputError(
        f"the simulation cannot be copied while a plugin holds a {kind.__qualname__}: keep it in "
        "a class or a module, which copies share, or leave it out in __getstate__"
    )


def _set_state(made: Any, state: Any) -> None:
    if hasattr(made, "__setstate__"):
        made.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(made).update(attributes)
    for name, value in slots.items():
        object.__setattr__(made, name, value)


def _is_constant(array: Any) -> bool:
    return not array.flags.writeable and (
        not isinstance(array.base, np.ndarray) or _is_constant(array.base)
    )


def _view(base: Any, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool) -> Any:
    view = np.ndarray(shape, dtype, base, offset, strides)
    view.setflags(write=writeable)
    return view


def _proxy(mapping: Any) -> MappingProxyType[Any, Any]:
    return MappingProxyType(mapping)


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)
