import gzip
import io
import json
import sys
from types import MappingProxyType

import numpy as np
import pytest

from bayplan._documents import NamedDocument, parse_documents, read_documents, read_entries, text
from bayplan._errors import InputError

YAML = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  annotations: {owner: Zoë}\n"
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "a", "annotations": {"owner": "Zoë"}},
}
JSON = json.dumps(POD, indent=2, ensure_ascii=False)


@pytest.fixture
def read(tmp_path):
    def read(content, warn=pytest.fail):
        path = tmp_path / "in.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read_entries(path, warn))

    return read


def kinds(entries):
    return [(entry.api_version, entry.kind) for entry in entries]


@pytest.mark.parametrize("content", [YAML, JSON])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "encoding",
    ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"],
)
def test_every_way_of_saving_reads_the_same(content, newline, pack, encoding):
    data = pack(content.replace("\n", newline).encode(encoding))
    assert parse_documents(data, "x") == [POD]


@pytest.mark.parametrize(
    "content",
    [
        f"---\n# Source: a\n---\n{YAML}---\n\n---\n{YAML}...\n",
        JSON + JSON,
        f"{json.dumps(POD)}\n{json.dumps(POD)}\n",
        f"{JSON}\n---\n{JSON}",
        f"[{JSON}, {JSON}]",
        f"- {json.dumps(POD)}\n- {json.dumps(POD)}",
        json.dumps({"apiVersion": "v1", "items": [POD, POD], "kind": "List"}),
        json.dumps({"kind": "List", "items": [{"kind": "List", "items": [POD]}, POD]}),
        f"apiVersion: v1\nitems:\n- &pod {json.dumps(POD)}\n- *pod\nkind: List\n",
        f"x: &all [{json.dumps(POD)}, {json.dumps(POD)}]\nitems: *all\nkind: List\n",
        f"{{kind: List, items: [{JSON}, {JSON},]}}",
    ],
)
def test_every_way_of_joining_reads_the_same(read, content):
    assert [json.loads(bytes(entry.json)) for entry in read(content)] == [POD, POD]


@pytest.mark.parametrize(
    "content",
    [
        '{"kind": "NodeList", "apiVersion": "v1", "items": [{"metadata": {}}, {}]}',
        '{"apiVersion": "v1", "items": [{"metadata": {}}, {}], "kind": "NodeList"}',
        "apiVersion: v1\nitems:\n- metadata: {}\n- {}\nkind: NodeList\n",
        "kind: NodeList\napiVersion: v1\nitems:\n- metadata: {}\n- {}\n",
    ],
)
def test_items_take_the_kind_of_their_list(read, content):
    assert kinds(read(content)) == [("v1", "Node")] * 2


@pytest.mark.parametrize("content", ["", "# nothing\n", '{"kind": "List", "items": null}'])
def test_an_empty_file_gets_a_warning(read, content):
    warnings = []
    assert read(content, warnings.append) == []
    assert warnings[0].endswith("in.yaml holds no objects")


def test_entries_know_their_line_and_whether_they_were_stored(read):
    stored = {**POD, "metadata": {"name": "b", "uid": "1"}}
    first, second = read(f"[\n{json.dumps(POD)},\n\n{json.dumps(stored)}]")
    assert (first.has_uid, second.has_uid) == (False, True)
    assert str(second.place).endswith("in.yaml, line 4")
    assert str(read(f"{YAML}---\n{YAML}")[1].place).endswith("line 7")


@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, lambda data: data.decode().encode("utf-16")]
)
@pytest.mark.parametrize("prefix", ["", "---\n"])
def test_files_too_big_for_memory_read_the_same(read, monkeypatch, pack, prefix):
    monkeypatch.setattr(text, "IN_MEMORY_BYTES", 5000)
    pods = [{**POD, "metadata": {"name": f"p{i}"}} for i in range(500)]
    entries = read(pack((prefix + json.dumps({"kind": "List", "items": pods})).encode()))
    assert not isinstance(entries[0].place.text.data, bytes)
    assert [json.loads(bytes(entry.json)) for entry in entries] == pods


def test_standard_input(monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(YAML.encode(), mtime=0)))
    )
    assert read_documents("-") == [POD]


def test_folders_are_read_in_name_order_at_any_depth(tmp_path):
    for name in ("b.yml", "a.JSON", "sub/c.yaml", ".git/d.yaml", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps({"apiVersion": "v1", "kind": name}))
    (tmp_path / "values.yaml").write_text("replicas: 3")
    warnings = []
    found = [entry.kind for entry in read_entries(tmp_path, warnings.append)]
    assert found == ["a.JSON", "b.yml", "sub/c.yaml"]
    assert warnings == [f"{tmp_path}/values.yaml, line 1: ignored, as it has no kind"]


def test_a_link_to_a_folder_elsewhere_gets_a_warning(tmp_path):
    for name in ("base", "app/v2"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "pod.yaml").write_text(YAML)
    (tmp_path / "app/current").symlink_to("v2")
    (tmp_path / "app/base").symlink_to("../base")
    warnings = []
    assert len(list(read_entries(tmp_path / "app", warnings.append))) == 1
    assert [each.partition(", as")[0] for each in warnings] == [f"{tmp_path}/app/base: not read"]
    assert len(list(read_entries(tmp_path / "app/base", pytest.fail))) == 1


def test_python_values_are_flattened_too():
    listing = {"apiVersion": "v1", "kind": "PodList", "items": [{}]}
    assert kinds(read_entries(listing, pytest.fail)) == [("v1", "Pod")]


def test_a_repeated_key_is_reported(read):
    warnings = []
    read(YAML + "  name: b\n", warnings.append)
    assert "line 6: 'name' is given twice" in warnings[0]
    with pytest.raises(InputError, match=r"x, line 2: 'a' is given twice$"):
        parse_documents(b"a: 1\na: 2", "x")


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\n  b: 2\n", "line 2: invalid YAML: mapping values are not allowed"),
        ("a:\n\tb: 2\n", "line 2: .*spaces, not tabs"),
        ("a: 1\nname: {{ .Values.name }}\n", "line 2: .*template"),
        ("a: 1\n{{- if .Values.x }}\n", "line 2.*.*template"),
        ("a: *b", r"line 1: \*b follows no complete &b"),
        ("a: &a [*a]", "follows no complete"),
        ("a: .inf", "line 1: infinity"),
        ("a: !!int x", "is not a !!int"),
        ("a: {<<: 1}", "<< takes a mapping"),
        (YAML + YAML, "line 7: .*is a --- missing"),
        ("a: 1\n# caf\xe9\nb: 2".encode("latin-1"), "line 2: not text in UTF-8"),
        ('{"a": [1,\n2 "b"}', "line 2: invalid JSON"),
        ('{"items": [{"a": 1},\n{"b"', "line 2: invalid JSON: it is cut short"),
        ('{"kind": 1}', r"line 1: Expected `str \| null`, got `int` - at `\$.kind`"),
        (gzip.compress(YAML.encode(), mtime=0)[:-9], "gzip data is damaged"),
        (YAML.encode("utf-16")[:-1], "not valid UTF-16"),
        pytest.param("a:\n" + "- " * 300, "nested more than 200 levels", id="deep-yaml"),
        pytest.param(lambda: '{"a":' * 2_000_000, "nested too deeply", id="deep-json"),
        pytest.param(LAUGHS, "aliases make this file", id="aliases"),
        pytest.param(lambda: '{"a": "%s"}' % ("x" * 2**24), "16 MiB at most", id="huge"),
    ],
)
def test_broken_files_get_their_line_and_cause(read, content, message):
    with pytest.raises(InputError, match=rf"in\.yaml.*{message}"):
        read(content() if callable(content) else content, lambda warning: None)


def test_size_is_limited_after_decompression(read, monkeypatch):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 10 << 20)
    with pytest.raises(InputError, match="larger than the limit"):
        read(gzip.compress(b" " * (12 << 20), 1))


def test_missing_input(tmp_path):
    with pytest.raises(InputError, match=r"nope\.yaml: No such file"):
        read_documents(tmp_path / "nope.yaml")
    with pytest.raises(InputError, match=r"has no \.yaml"):
        read_documents(tmp_path)


@pytest.mark.parametrize("layout", [{"separators": (",", ":")}, {"indent": 2}])
def test_items_are_cut_rightly_though_they_hold_what_looks_like_the_next(layout, tmp_path):
    def item(number, kind="Pod", **fields):
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": str(number)}, **fields}

    items = [item(0), item(1), item(2), item(3, spec=[0, item(4), item(5)]), item(6), item(7)]
    items += [item(8, "Node"), item(9), item(10, spec="x" * 70_000), item(11), item(12)]
    lists = [{"kind": "List", "items": items}] * 2
    (path := tmp_path / "a.json").write_text("".join(json.dumps(each, **layout) for each in lists))
    found = list(read_entries(path, pytest.fail))
    assert [json.loads(bytes(entry.json)) for entry in found] == items * 2
    assert [entry.kind for entry in found] == [each["kind"] for each in items * 2]


def test_empty_standard_input_is_an_error(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\n")))
    with pytest.raises(InputError, match="did the command before the pipe fail"):
        list(read_entries("-", pytest.fail))


@pytest.mark.parametrize("write", [json.dumps, "---\n{}".format])
@pytest.mark.parametrize(("token", "expected"), [("", 0), ("abc", 1)])
def test_one_page_of_a_list_gets_a_warning(read, write, token, expected):
    warnings = []
    read(
        write({"kind": "PodList", "metadata": {"continue": token}, "items": [POD]}), warnings.append
    )
    assert ["one page of a longer list" in each for each in warnings] == [True] * expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"```yaml\n{YAML}```\n", "line 1: .* remove the Markdown fence"),
        (YAML.replace("  ", "\N{NO-BREAK SPACE}" * 2), "line 4: .* no-break space"),
        ("a:\N{NO-BREAK SPACE}1\nb:\N{NO-BREAK SPACE}2\n", "line 1: .*no-break space"),
        (YAML.replace("kind: ", "kind:\N{NO-BREAK SPACE}"), "no-break space"),
        (YAML.replace("kind:", "kind\N{NO-BREAK SPACE}:"), "line 2: .* no-break space"),
    ],
)
def test_what_pasting_does_to_yaml_is_named(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (f"// exported on Monday\n{JSON}", 1),
        (f"/* exported\non Monday */\n{JSON}", 1),
        (JSON.replace('"a",', '"a", // for now'), 5),
        (JSON.replace('"Pod",', '"Pod", // just one'), 3),
        (JSON.replace('  "kind"', '\t// just one\n\t"kind"'), 3),
    ],
)
def test_a_comment_in_json_is_named(read, content, line):
    with pytest.raises(InputError, match=f"line {line}: invalid JSON: .*; remove the comment"):
        read(content)


def test_a_csv_file_is_sent_to_replay(tmp_path):
    (path := tmp_path / "tasks.csv").write_text("name,cpu\na,1\n")
    with pytest.raises(InputError, match="only `replay`"):
        list(read_entries(path, pytest.fail))


def test_parsed_documents_may_hold_numpy_values_and_have_a_name():
    spec = MappingProxyType({"a": np.int64(3), "b": np.array([0.5]), "c": np.str_("x")})
    [entry] = read_entries(NamedDocument("trace", POD | {"spec": spec}), pytest.fail)
    assert json.loads(bytes(entry.json))["spec"] == {"a": 3, "b": [0.5], "c": "x"}
    assert entry.place == "trace"
