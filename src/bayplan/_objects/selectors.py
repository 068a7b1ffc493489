"""Label, node and pod selectors: as the API spells them, and compiled for matching and hashing."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal, Protocol

import msgspec

from .meta import Fields, Labels, is_label_value

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Value(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    """A struct that compares by content and is cheap to hash, so it can be a cache key."""


def _integer(text: str | None) -> int | None:
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None


class Requirement(Value, frozen=True):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    def accepts(self, value: str | None) -> bool:
        """`value` is the label's, or None where there is no such label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        number, bound = _integer(value), _integer(min(self.values))
        if number is None or bound is None:
            return False
        return number > bound if self.operator == "Gt" else number < bound

    def __str__(self) -> str:
        values = ",".join(sorted(self.values))
        if self.operator in ("In", "NotIn") and len(self.values) != 1:
            return f"{self.key} {self.operator.lower()} ({values})"
        sign = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}.get(self.operator, "")
        return f"{'!' * (self.operator == 'DoesNotExist')}{self.key}{sign}{values}"


class Selector(Value, frozen=True):
    """Matches labels that meet every requirement, so an empty one matches all."""

    requirements: frozenset[Requirement] = frozenset()

    @staticmethod
    def of(labels: Labels) -> Selector:
        return Selector(frozenset(Requirement(k, "In", frozenset([v])) for k, v in labels.items()))

    def matches(self, labels: Labels) -> bool:
        for requirement in self.requirements:
            if not requirement.accepts(labels.get(requirement.key)):
                return False
        return True

    def __and__(self, other: Selector) -> Selector:
        return Selector(self.requirements | other.requirements)

    def __str__(self) -> str:
        return ",".join(sorted(map(str, self.requirements)))


NOTHING = Selector(frozenset([Requirement("", "In")]))


class _Selectable(Protocol):
    """What a selector reads of a `Pod`. That class cannot be imported, as it holds selectors."""

    @property
    def namespace(self) -> str: ...
    @property
    def labels(self) -> Labels: ...
    @property
    def terminating(self) -> bool: ...


class PodSelector(Value, frozen=True):
    """Picks pods by label, in some namespaces or (None) in all.

    Plugins make one with `of`. The constructor and the fields are internal.
    """

    labels: Selector
    namespaces: frozenset[str] | None = None
    terminating: bool = True
    """Whether pods that are being deleted count."""

    @staticmethod
    def of(
        labels: Labels, namespace: str | None = None, *, terminating: bool = True
    ) -> PodSelector:
        namespaces = frozenset([namespace]) if namespace else None
        return PodSelector(Selector.of(labels), namespaces, terminating)

    def matches(self, pod: _Selectable) -> bool:
        return (
            (self.namespaces is None or pod.namespace in self.namespaces)
            and (self.terminating or not pod.terminating)
            and self.labels.matches(pod.labels)
        )


class NodeTerm(Value, frozen=True):
    labels: Selector
    name: Selector = Selector()
    """Requirements on `metadata.name`."""


class NodeSelector(Value, frozen=True):
    """Matches a node that meets any one term."""

    terms: tuple[NodeTerm, ...]

    @staticmethod
    def of(labels: Labels) -> NodeSelector:
        return NodeSelector((NodeTerm(Selector.of(labels)),))

    def matches(self, name: str, labels: Labels) -> bool:
        fields = {"metadata.name": name}
        return any(t.labels.matches(labels) and t.name.matches(fields) for t in self.terms)

    def __and__(self, other: NodeSelector) -> NodeSelector:
        pairs = ((a, b) for a in self.terms for b in other.terms)
        return NodeSelector(tuple(NodeTerm(a.labels & b.labels, a.name & b.name) for a, b in pairs))

    def __str__(self) -> str:
        return " or ".join(str(term.labels & term.name) for term in self.terms) or "no node"


class Expression(Fields, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.operator in ("In", "NotIn") and not self.values:
            raise ValueError(f"values: must be given when operator is {self.operator}")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise ValueError(f"values: may not be given when operator is {self.operator}")
        if self.operator in ("Gt", "Lt") and len(self.values) != 1:
            raise ValueError(f"values: must be one number when operator is {self.operator}")


def _compile(expressions: Iterable[Expression]) -> Selector:
    return Selector(
        frozenset(Requirement(e.key, e.operator, frozenset(e.values)) for e in expressions)
    )


class LabelSelector(Fields, frozen=True):
    match_labels: Labels = {}
    match_expressions: tuple[Expression, ...] = ()

    def __post_init__(self) -> None:
        if any(e.operator in ("Gt", "Lt") for e in self.match_expressions):
            raise ValueError("matchExpressions: Gt and Lt apply to nodes only")


def compile_selector(selector: LabelSelector | None) -> Selector:
    """As in the API, an absent selector matches nothing and an empty one everything."""
    if selector is None:
        return NOTHING
    return Selector.of(selector.match_labels) & _compile(selector.match_expressions)


class NodeSelectorTerm(Fields, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()

    @property
    def fault(self) -> str:
        """Why kube-scheduler cannot parse a term that the API server lets through."""
        for expression in self.match_expressions:
            for value in expression.values:
                if not is_label_value(value):
                    return f"{value!r} is not a valid label value"
                if expression.operator in ("Gt", "Lt") and _integer(value) is None:
                    return f"{expression.operator} needs an integer, not {value!r}"
        return ""

    def compile(self) -> NodeTerm:
        """An empty or faulty term matches no node."""
        if self.fault or not (self.match_expressions or self.match_fields):
            return NodeTerm(NOTHING, _compile(self.match_fields))
        return NodeTerm(_compile(self.match_expressions), _compile(self.match_fields))


class NodeSelectorTerms(Fields, frozen=True):
    """The API's NodeSelector."""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def compile(self) -> NodeSelector:
        return NodeSelector(tuple(term.compile() for term in self.node_selector_terms))


# Selectors as they are written on a command line.
_KEY = r"(?P<key>(?:[a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?)"
_VALUE = r"(?:[A-Za-z0-9](?:[-\w.]*[A-Za-z0-9])?)?"
_FORMS = [
    re.compile(form, re.ASCII)
    for form in (
        rf"(?P<sign>!?)\s*{_KEY}(?P<values>)",
        rf"{_KEY}\s*(?P<sign>==?|!=)\s*(?P<values>{_VALUE})",
        rf"{_KEY}\s*(?P<sign>[<>])\s*(?P<values>[0-9]{{1,18}})",
        rf"{_KEY}\s+(?P<sign>in|notin)\s*\((?P<values>[^()]*)\)",
    )
]
_OPERATORS = {
    "": "Exists",
    "!": "DoesNotExist",
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}
_OUTER_COMMA = re.compile(r",(?![^()]*\))")


def parse_selector(text: str) -> Selector:
    """Read kubectl's `-l`. Empty text is a ValueError, as it is most likely an unset variable."""
    return Selector(frozenset(_requirement(part.strip()) for part in _OUTER_COMMA.split(text)))


def _requirement(text: str) -> Requirement:
    for form in _FORMS:
        if match := form.fullmatch(text):
            operator = _OPERATORS[match["sign"]]
            if operator in ("Exists", "DoesNotExist"):
                return Requirement(match["key"], operator)
            values = frozenset(value.strip() for value in match["values"].split(","))
            if all(re.fullmatch(_VALUE, value, re.ASCII) for value in values):
                return Requirement(match["key"], operator, values)
    raise ValueError(f"{text!r} is not one of key=value, key!=value, key in (a,b), key and !key")
