"""Bytes to documents: encodings, compression, folders, and YAML and JSON as kubectl reads them."""

from bayplan._documents.entries import Entry, Place
from bayplan._documents.reading import (
    NamedDocument,
    Source,
    parse_documents,
    read_documents,
    read_entries,
)
from bayplan._documents.text import open_text

__all__ = [
    "Entry",
    "NamedDocument",
    "Place",
    "Source",
    "open_text",
    "parse_documents",
    "read_documents",
    "read_entries",
]
