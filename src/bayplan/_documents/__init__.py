"""Bytes to documents: encodings, compression, folders, and YAML and JSON as kubectl reads them."""

from bayplan._documents.entries import Entry, entry_of
from bayplan._documents.reading import parse_documents, read_documents, read_entries

__all__ = ["Entry", "entry_of", "parse_documents", "read_documents", "read_entries"]
