"""Bytes to documents: encodings, compression, folders, and YAML and JSON as kubectl reads them."""

from .entries import Entry, Place
from .reading import NamedDocument, Source, parse_documents, read_documents, read_entries
from .text import Text, open_text
