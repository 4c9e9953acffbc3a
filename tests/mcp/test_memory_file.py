"""`import memory.jsonl` and `export --mcp`."""

import json

import pytest

from tests.support.mcp import entity, relation

ALICE = {"type": "entity", **entity("Zoë", "tea", "chess")}
KNOWS = {"type": "relation", **relation("Zoë", "Bob")}


def text_of(*lines):
    return "\n".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")) for line in lines)


def imported(daemon, content, *options):
    (file := daemon.home / "memory.jsonl").write_bytes(content)
    return daemon.run("import", file, "--yes", *options)


def test_a_file_is_known_by_its_lines_and_an_import_adds_only_what_is_missing(shared):
    as_windows_saves_it = f"{text_of(ALICE, KNOWS)}\n\n".replace("\n", "\r\n").encode("utf-8-sig")
    assert imported(shared, as_windows_saves_it).returncode == 0
    assert shared.run("export", "--mcp").stdout == text_of(ALICE, KNOWS)
    assert "Nothing to change" in imported(shared, text_of(KNOWS, ALICE).encode()).stdout
    later = {"type": "entity", **entity("Zoë", "cut \ud83d", "tea", kind="other")}
    assert imported(shared, json.dumps(later).encode()).returncode == 0
    assert shared.run("export", "--mcp").stdout == text_of(
        ALICE | {"observations": ["tea", "chess", "cut \ufffd"]}, KNOWS
    )


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b'{"type":"entity","name":"Bob","entityType":"person","observ', "not valid JSON"),
        (b'{"type":"entity","name":"Bob","observations":[]}', '"entityType"'),
        (b'{"type":"entity","name":"Bob","entityType":"person","observations":"tea"}', '"observations"'),
        (b'{"type":"entity","name":"Bob","entityType":"person","observations":[1]}', "must be a text"),
        (b'{"subject":"a","predicate":"b","object":"c"}', '"entity" or "relation"'),
        (text_of(ALICE).encode("cp1252"), "not UTF-8"),
        pytest.param(text_of(ALICE | {"observations": ["x" * 2**20]}).encode(), "1 MiB", id="large"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_stored(shared, line, complaint):
    done = imported(shared, text_of(ALICE, KNOWS).encode() + b"\n" + line, "--graph", "bad")
    assert done.returncode == 1 and "line 3" in done.stderr and complaint in done.stderr
    assert shared.http.post("/_supervisor/entities", {"prefix": "mcp:v1/bad/"}).json["triples"] == []


def test_an_export_replaces_an_earlier_one_but_no_memory_that_was_never_imported(shared, connect):
    file, graph = shared.home / "memory.jsonl", ("--graph", "guarded")
    file.write_text(text_of(ALICE, KNOWS))
    refused = shared.run("export", "--mcp", file, *graph)
    assert refused.returncode == 1 and "Import it first" in refused.stderr
    assert shared.run("import", file, "--yes", *graph).returncode == 0
    connect(shared, *graph).call("delete_relations", relations=[relation("Zoë", "Bob")])
    assert "1 entity and 0 relations" in shared.run("export", "--mcp", file, *graph).stdout
    assert file.read_text() == text_of(ALICE)
