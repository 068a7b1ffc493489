"""From files to a Configuration: what each document is, and whose fault an error is."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from bayplan._documents import NamedDocument, Source, open_text, parse_documents
from bayplan._errors import InputError
from bayplan._release import DEFAULT_RELEASE, VERSIONS, Emulation, Release

from . import beta
from .codec import decode
from .configuration import Configuration, resolve
from .policy import Policy, apply_policy
from .registry import PluginRegistry, PluginSource
from .schema import API_VERSION, KIND, ConfigFile

POLICY_KEY = "policy.cfg"


Configure = Callable[[Release], Configuration]
"""Gives what one set of files means in a release. It raises what that release would refuse."""


def load_configuration(
    source: Source | None = None,
    *,
    plugins: Iterable[PluginSource] = (),
    policy: Source | None = None,
    convert: bool = False,
    release: Release = DEFAULT_RELEASE,
) -> Configuration:
    """`release` picks the default plugins, and how they all decide."""
    return read_configuration(source, plugins=plugins, policy=policy, convert=convert)(release)


def read_configuration(
    source: Source | None = None,
    *,
    plugins: Iterable[PluginSource] = (),
    policy: Source | None = None,
    convert: bool = False,
) -> Configure:
    """Read a KubeSchedulerConfiguration, given as a path or as parsed data.

    `plugins` are enabled in every profile that does not mention them. `policy` is a legacy Policy,
    a ConfigMap that holds one, or that ConfigMap's data. With `convert`, `source` may also be a
    beta version or a Policy.
    """
    registry = PluginRegistry(plugins)
    warnings: list[str] = []
    config = None if source is None else _read(source, "configuration")
    legacy = None if policy is None else _read(policy, "policy")
    if convert and legacy is None and config and config.get("kind") in ("Policy", "ConfigMap"):
        config, legacy = None, config

    with _naming_files(config):
        file = ConfigFile() if config is None else _decode_file(config, convert, warnings)
    if legacy is not None:
        legacy = _unwrap(legacy)
        with _naming_files(legacy):
            if (kind := legacy.get("kind", "Policy")) != "Policy":
                raise InputError(f"kind: must be Policy, not {kind!r}")
            file = apply_policy(file, decode(legacy, Policy), warnings)

    def configure(release: Release) -> Configuration:
        with _naming_files(config, legacy):
            return resolve(file, registry.in_release(release), list(warnings))

    return configure


def provisional(configure: Configure, emulation: Emulation) -> Configuration:
    """For use before the input has shown its release: in the first release that accepts it."""
    refusals = []
    for version in [DEFAULT_RELEASE.version, *VERSIONS] if emulation.version is None else [""]:
        try:
            return configure(emulation.choose(server=version).release)
        except InputError as error:
            refusals.append(error)
    raise refusals[0]


def _read(source: Source, role: str) -> NamedDocument:
    if isinstance(source, Mapping):
        return NamedDocument(role, source)
    text = open_text(os.fspath(source))
    return _parse(bytes(text.data), text.source)


def _parse(data: bytes, name: str) -> NamedDocument:
    def refuse_repeats(pairs: list[tuple[str, object]]) -> None:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise InputError(f"{name}: {key!r} is given twice")

    documents = parse_documents(data, name)  # which refuses a repeated key in YAML only
    with suppress(json.JSONDecodeError, UnicodeDecodeError):
        json.loads(data, object_pairs_hook=refuse_repeats)
    if len(documents) != 1:
        raise InputError(f"{name}: expected one document, found {len(documents)}")
    if not isinstance(documents[0], Mapping):
        raise InputError(f"{name}: expected an object with apiVersion and kind")
    return NamedDocument(name, documents[0])


def _unwrap(document: NamedDocument) -> NamedDocument:
    """The Policy itself, if it came in a ConfigMap."""
    name, fields = document.name, dict(document)
    if document.get("kind") == "ConfigMap":
        fields = document.get("data") or {}
    elif "kind" in document or not all(isinstance(value, str) for value in document.values()):
        return document  # not a ConfigMap's data either, which is all text
    if not isinstance(fields, Mapping) or not isinstance(text := fields.get(POLICY_KEY), str):
        raise InputError(f"{name}: expected a Policy, or a ConfigMap with the key {POLICY_KEY}")
    return _parse(text.encode(), f"{name} ({POLICY_KEY})")


def _decode_file(document: NamedDocument, convert: bool, warnings: list[str]) -> ConfigFile:
    version, kind = document.get("apiVersion"), document.get("kind")
    pointer = f"convert it with `bayplan config {document.name}`"
    if kind == "Policy":
        raise InputError(f"this is a legacy Policy, not a {KIND}: {pointer}")
    if kind != KIND:
        raise InputError(
            f"kind: must be {KIND}, " + (f"not {kind!r}" if kind else "and is missing")
        )
    if version in beta.VERSIONS:
        if not convert:
            raise InputError(f"apiVersion: {version} is no longer read: {pointer}")
        return beta.convert(document, warnings)
    if version != API_VERSION:
        found = f"not {version!r}" if version else "and is missing"
        raise InputError(f"apiVersion: must be {API_VERSION}, {found}")
    return decode(document, ConfigFile)


@contextmanager
def _naming_files(*documents: NamedDocument | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if names := " with ".join(each.name for each in documents if each is not None):
            raise InputError(f"{names}: {error}") from error.__cause__
        raise
