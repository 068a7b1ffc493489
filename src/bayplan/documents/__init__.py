"""Bytes to documents: encodings, compression, folders, and YAML and JSON as kubectl reads them."""

from bayplan.documents.entries import Entry, entry_of
from bayplan.documents.reading import parse_documents, read_documents, read_entries

__all__ = ["Entry", "entry_of", "parse_documents", "read_documents", "read_entries"]
