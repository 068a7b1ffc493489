"""Checks what users' plugins answer. A fault is a `WrongAnswer` that says what was expected."""

from collections.abc import Callable, Collection, Iterable, Sequence
from math import isfinite, isnan
from numbers import Real
from typing import Any

import numpy as np
from msgspec.structs import replace

from bayplan._cluster import Nodes
from bayplan._objects import Pod

from .answers import MAX_SCORE, Gang, Nominate, Only, Reject, Scores, Skip, Wait, WrongAnswer

Hook = Callable[..., Any]

ANSWERS: dict[str, tuple[type, ...]] = {
    "pre_enqueue": (Reject,),
    "pre_filter": (Reject, Only, Skip),
    "post_filter": (Nominate, Reject),
    "pre_score": (Skip,),
    "reserve": (Reject, Skip),
    "permit": (Reject, Wait),
    "pre_bind": (Reject,),
    "bind": (Reject, Skip),
    "declare_gang": (Gang,),
    "after_failure": (str,),
}

# Read as unsigned bits, a score that is negative or NaN is huge, so one pass checks both ends.
_TOP_BITS = {
    np.dtype(kind): np.array(MAX_SCORE, kind).view(np.uint64).item()
    for kind in (np.int64, np.float64)
}


def comparable_key(sort_key: Hook, is_text: dict[int, bool], pod: Pod, since: float) -> Any:
    """One key that cannot be compared with the others would jam the whole queue. `is_text`
    records, for each place in the keys so far, whether it holds strings or numbers."""
    answer = sort_key(pod, since)
    key = answer if isinstance(answer, tuple) else (answer,)
    # This check comes first, or a bad key would set the types for all later keys.
    for part in key:
        if not (isinstance(part, str) or (isinstance(part, Real) and not isnan(part))):
            raise wrong_answer(answer, "a tuple of numbers and strings")
    for place, part in enumerate(key):
        if is_text.setdefault(place, text := isinstance(part, str)) != text:
            raise wrong_answer(answer, "the same types as for other pods")
    return key


def check_answer(hook: str, answer: Any, arguments: Sequence[Any]) -> Any:
    if hook == "filter":
        return _rejects(answer, len(arguments[1]))
    if hook == "count_room" and answer is not None:
        return as_numbers(answer, len(arguments[1]))
    if hook == "preemptible" and answer is not None:
        victims = list(answer) if isinstance(answer, Iterable) else [None]
        if not all(isinstance(each, Pod) for each in victims):
            raise wrong_answer(answer, "pods or None")
        return victims
    if answer is None or hook not in ANSWERS:
        return answer
    if not isinstance(answer, ANSWERS[hook]):
        names = ["SKIP" if kind is Skip else kind.__name__ for kind in ANSWERS[hook]]
        raise wrong_answer(answer, f"{', '.join(names)} or None")
    if isinstance(answer, Reject):
        if answer.where is not None or not isinstance(answer.resolvable, bool):
            raise WrongAnswer("only filter may answer with a Reject that holds a mask")
        _check_reason(answer)
    if isinstance(answer, Wait) and not (isfinite(answer.seconds) and answer.seconds >= 0):
        raise wrong_answer(answer, "a wait of zero or more seconds")
    if isinstance(answer, Nominate):
        if not isinstance(answer.node, str | None):
            raise wrong_answer(answer.node, "Nominate with the name of a node, or None")
        named: object = answer.victims
        if not (isinstance(named, Collection) and all(isinstance(v, Pod) for v in named)):
            raise wrong_answer(answer.victims, "Nominate with victims that are pods")
    if isinstance(answer, Only):
        if isinstance(answer.names, str):
            raise wrong_answer(answer, "Only with a list of node names")
        return Only(frozenset(answer.names))
    return answer


def _rejects(answer: Any, size: int) -> list[Reject]:
    rejects = [] if answer is None else answer if isinstance(answer, list | tuple) else [answer]
    checked = []
    for reject in rejects:
        if not isinstance(reject, Reject):
            raise wrong_answer(reject, 'Reject("why", where=mask), a list of those, or None')
        _check_reason(reject)
        where = None if reject.where is None else _mask(reject.where, "where", size)
        resolvable = reject.resolvable
        resolvable = (
            _mask(resolvable, "resolvable", size) if np.ndim(resolvable) else bool(resolvable)
        )
        checked.append(replace(reject, where=where, resolvable=resolvable))
    return checked


def _check_reason(reject: Reject) -> None:
    if not isinstance(reject.reason, str) or not reject.reason:
        raise wrong_answer(reject.reason, "a Reject whose first argument is the reason, as text")
    if not isinstance(reject.code, str):
        raise wrong_answer(reject.code, "a Reject whose code is text")


def _mask(value: Any, field: str, size: int) -> Any:
    mask = np.array(value)
    if mask.shape != (size,) or (size and mask.dtype != np.bool_):
        raise WrongAnswer(
            f"Reject.{field} must hold one bool for each of {size} nodes, "
            f"not {mask.dtype} of shape {mask.shape}"
        )
    return mask.astype(np.bool_, copy=False)


def as_numbers(answer: Any, size: int) -> Any:
    scores = np.asarray(answer)
    if scores.dtype.kind not in "iuf":
        each = answer if isinstance(answer, list) else ()
        raise wrong_answer(
            next((one for one in each if not isinstance(one, Real)), answer), "numbers"
        )
    if scores.shape not in ((), (size,)):
        raise WrongAnswer(f"answered with shape {scores.shape} for {size} nodes")
    return scores


def in_range(scores: Any, nodes: Nodes) -> Scores:
    valid = False
    if top := _TOP_BITS.get(scores.dtype):
        bits = scores.view(np.uint64)
        valid = bits.item(bits.argmax()) <= top
    if not (valid or (scores.min() >= 0 and scores.max() <= MAX_SCORE)):
        every = np.broadcast_to(scores, len(nodes))
        index = int(np.argmin((every >= 0) & (every <= MAX_SCORE)))
        raise WrongAnswer(
            f"gave node {nodes[index].name} the score {every[index]}; "
            f"a score must be from 0 to {MAX_SCORE}"
        )
    if not scores.ndim:
        return int(scores)
    whole: Scores = scores if scores.dtype == np.int64 else np.trunc(scores, dtype=np.float64)
    return whole


def wrong_answer(answer: Any, wanted: str) -> WrongAnswer:
    got = "a bare array" if isinstance(answer, np.ndarray) else f"{answer!r:.80}"
    return WrongAnswer(f"answered with {got}; expected {wanted}")
