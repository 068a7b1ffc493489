"""A CSV file's text comes out the same in every encoding that a spreadsheet saves."""

import zipfile

import pytest

from bayplan import InputError
from bayplan._documents.csv_table import CsvTable

ENCODINGS = ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", ["café", "€", "“Müller”", "É»é", "# coding: cp1252 é"])
@pytest.mark.parametrize("rows_before", [0, 3000], ids=["short", "only after 300 KB of ASCII"])
def test_the_last_cell_is_read_as_it_was_typed(tmp_path, encoding, name, rows_before):
    text = "cpu,name\n" + f"1,{'x' * 100}\n" * rows_before + f"1,{name}"
    (path := tmp_path / "tasks.csv").write_bytes(text.encode(encoding))
    *_, last = CsvTable(str(path), [("cpu", "name")]).rows()
    assert last.text("name") == name


def test_a_workbook_is_refused_with_advice(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "tasks.csv", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "cpu,name")
    with pytest.raises(InputError, match="not a text file; save the sheet as CSV"):
        CsvTable(str(path), [("cpu", "name")])
