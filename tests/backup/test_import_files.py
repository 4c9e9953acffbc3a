"""Reading a file to import, however it was saved."""

import gzip
import io
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex_supervisor.backup import exports, json_items
from cortex_supervisor.backup.exports import gathered, line_of
from cortex_supervisor.backup.json_items import BadInput, read_items
from cortex_supervisor.cortex.requests import body_for
from cortex_supervisor.cortex.triples import Triple
from tests.support.backup import EVERY_KIND_OF_VALUE, ODD_NAMES

TRIPLES = [Triple("café", "is", "open"), Triple("café", "seats", 12), Triple("café", "near", {"node": "park"})]
LINES = "".join(json.dumps(triple._asdict(), ensure_ascii=False) + "\n" for triple in TRIPLES)
LISTED = [triple.echo("2026-01-01T00:00:00Z") for triple in TRIPLES]
LISTING = {"triples": LISTED, "total": 3, "limit": 100, "offset": 0}
MEMORY = '{"entry_type": "note", "data": "same"}\n'


def read(content):
    stream = io.BufferedReader(io.BytesIO(content if isinstance(content, bytes) else content.encode()))
    with gathered(read_items(stream)) as entries:
        return [entry for _, entry in entries]


def ids(content):
    return {entry.id for entry in read(content)}


SAVED = {
    "plain": LINES,
    "no last newline": LINES.rstrip(),
    "byte order mark": "\ufeff" + LINES,
    "two files joined": f"\ufeff{LINES}\ufeff{LINES}",
    "CRLF": LINES.replace("\n", "\r\n"),
    "blank lines": "\n" + LINES.replace("\n", " \n\t\n"),
    "UTF-16, as PowerShell redirects": LINES.encode("utf-16"),
    "gzip": gzip.compress(("\ufeff" + LINES).encode()),
    "listing": json.dumps(LISTING),
    "listing through jq": json.dumps(LISTING, indent=2, sort_keys=True),
    "two pages of a listing": json.dumps({"triples": LISTED[:1]}) + json.dumps({"triples": LISTED[1:]}),
    "listing, indented": json.dumps(LISTING, indent=2),
    "query": json.dumps({"matches": LISTED, "total": 3}),
    "array": json.dumps(LISTED),
    "listed, one a line": "\n".join(map(json.dumps, LISTED)),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_same_triples(form):
    assert ids(SAVED[form]) == {triple.id() for triple in TRIPLES}


def test_odd_names_and_values_keep_their_ids_through_a_listing_and_then_an_export():
    triples = [Triple(name, name, {"node": name}) for name in ODD_NAMES]
    triples += [Triple("s", "p", value) for value in EVERY_KIND_OF_VALUE if value != 2**64]
    entries = read(json.dumps({"triples": [triple.echo("") for triple in triples]}))
    lines = list(map(line_of, entries))
    assert all(line.isprintable() for line in lines)
    assert {entry.id for entry in entries} == ids("\n".join(lines)) == {triple.id() for triple in triples}


def test_a_listing_longer_than_the_buffer_is_read_whole(monkeypatch):
    monkeypatch.setattr(json_items, "LONGEST_ITEM", 400)
    triples = [Triple("s", "p", number) for number in range(200)]
    assert ids(json.dumps({"triples": [triple.echo("") for triple in triples], "total": 200})) == set(
        map(Triple.id, triples)
    )


def test_equal_memories_are_twins_unless_they_have_one_id():
    assert len(read(MEMORY * 2)) == 2
    assert len(read(MEMORY.replace("{", f'{{"id": "{"a" * 64}", ') * 2)) == 1


BAD = {
    "not valid JSON": b'{"subject": "a", "predicate"',
    "expected a JSON object": b'"text"',
    "expected a triple": b'{"name": "a"}',
    "object": b'{"subject": "a", "predicate": "b"}',
    "not finite": b'{"subject": "a", "predicate": "b", "object": NaN}',
    "invalid UTF-8": b'{"subject": "caf\xe9", "predicate": "b", "object": 1}',
    "surrogate": b'{"subject": "\\ud83d", "predicate": "b", "object": 1}',
    "newer cortex-supervisor": b'{"version": 2, "kind": "triple"}',
    "version must be the number 1": b'{"version": "1", "kind": "triple"}',
    "not the kind 'rule'": b'{"version": 1, "kind": "rule"}',
    "larger than": b'{"subject": "a", "predicate": "b", "object": "%b"}' % (b"x" * 2**20),
    "nested too deeply": b'{"entry_type": "a", "data": %b}' % (b"[" * 5000 + b"]" * 5000),
    "importance": b'{"entry_type": "a", "data": 1, "importance": 1e39}',
    "proof_type": b'{"proof_type": "hunch", "proof_data": 1}',
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_line_is_named_by_number(cause):
    with pytest.raises(BadInput, match=f"^line 5: .*{cause}"):
        read(f"{LINES}\r\n".encode() + BAD[cause] + f"\n{LINES}".encode())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(LINES.encode())[:-5], "cut short"),
        (json.dumps(LISTING).partition("]")[0], "cut short"),
        (json.dumps({"triples": [LISTED[0], {"subject": 1}]}), "line 1, item 2"),
        (json.dumps({"triples": [], "memories": [json.loads(MEMORY)]}), "the list 'memories'"),
        (json.dumps({"memories": [json.loads(MEMORY)], "triples": []}), "expected a triple"),
        (gzip.compress(b"SQLite format 3\0"), "use `restore`"),
    ],
    ids=lambda value: "gzip" if isinstance(value, bytes) else value[:20],
)
def test_a_file_that_cannot_be_taken_whole_is_refused(content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


_TEXT = st.text(st.sampled_from('a<>"\\\n\0é\u2028\U0001f600\ud800'), max_size=3)
_SCALAR = _TEXT | st.sampled_from([None, True, False, 0, -1, 1.0, 0.1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64])
_VALUE = _SCALAR | st.lists(_TEXT, max_size=1) | st.dictionaries(st.sampled_from(["node", "other"]), _SCALAR)


@given(st.fixed_dictionaries({"subject": _TEXT | _SCALAR, "predicate": _TEXT, "object": _VALUE}))
def test_the_short_way_for_plain_triples_gives_what_a_trial_as_a_request_gives(fields):
    def outcome():
        try:
            (entry,) = read(json.dumps(fields))
        except BadInput as error:
            return str(error)
        assert entry.body() == body_for(entry.fields())
        return entry

    with mock.patch.object(exports, "_if_plain", lambda _: None):
        tried = outcome()
    assert outcome() == tried
