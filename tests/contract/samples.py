"""Bodies with the status that Cortex gives them. The unit tests check our reading, and the contract tests the table."""

from cortex_supervisor.cortex import bodies

JSON = "application/json"
TRIPLE, BATCH = "/api/v1/triples", "/api/v1/triples/batch"
EVENTS, REMEMBER = "/api/v1/events", "/api/v1/memory/remember"
READERS = {
    TRIPLE: bodies.parse_triple,
    BATCH: bodies.parse_batch,
    EVENTS: bodies.parse_events,
    REMEMBER: lambda *body: bodies.read(bodies.MEMORY, *body),
}
OK = None
RAW = b'"$serde_json::private::RawValue"'


def our_status(path, body, content_type=JSON):
    try:
        READERS[path](content_type, body)
    except bodies.InvalidBody as refused:
        return refused.status
    return OK


def nested(depth, inner=b""):
    return b"[" * depth + inner + b"]" * depth


def triple(value, extra=b"0"):
    return b'{"subject":"s","predicate":"p","object":%s,"extra":%s}' % (value, extra)


def event(more):
    return b'{"namespace":"n","events":[{"id":"i","event_type":"t","agent_id":"a","timestamp":"0",%s}]}' % more


def memory(data=b"1", more=b'"tags":[]'):
    return b'{"entry_type":"t","data":%s,%s}' % (data, more)


CONTENT_TYPES = {
    "application/json": OK,
    "APPLICATION/JSON": OK,
    "application/json; charset=utf-8": OK,
    'application/json;charset="utf-8" ; a=b': OK,
    "application/json;": OK,
    "application/json; a=": OK,
    "application/ld+json": OK,
    "application/json+x": OK,
    "application/json ; charset=utf-8": 415,
    "application/json; charset": 415,
    'application/json; a=""': 415,
    "application/json, text/plain": 415,
    "application/jsonx": 415,
    "application/+json": 415,
    "application/json; a=é": 415,
    "text/json": 415,
    "": 415,
}

BODIES = [
    (TRIPLE, b"", 400),
    (TRIPLE, b"null", 422),
    (TRIPLE, b"{}", 422),
    (TRIPLE, b"\xef\xbb\xbf" + triple(b"1"), 400),
    (TRIPLE, triple(b"1").decode().encode("utf-16-le"), 400),
    (TRIPLE, b" \r\n" + triple(b"1") + b"\n", OK),
    (TRIPLE, triple(b"1") + b"x", 400),
    (TRIPLE, triple(b"1")[:-1], 400),
    (TRIPLE, triple(b"1")[:-1] + b",}", 400),
    (TRIPLE, b'{"subject":"","predicate":"p","object":1}', 400),
    (TRIPLE, b'{"subject":"s","predicate":"","object":1}', 400),
    (TRIPLE, b'{"subject":"","predicate":"p"}', 422),
    (TRIPLE, b'{"subject":01}', 400),
    (TRIPLE, b'{"subject":1e999}', 400),
    (TRIPLE, b'{"\\u0073ubject":"s","predicate":"p","object":1,"x":1,"x":2}', OK),
    (TRIPLE, b'{"subject":"s","predicate":"p","object":1,"\xff":1}', 400),
    (TRIPLE, b'["s","p",1]', OK),
    (TRIPLE, b'["s","p"]', 422),
    (TRIPLE, b'["s","p",1,2]', 400),
    (TRIPLE, triple(b"null"), 422),
    (TRIPLE, triple(b"NaN"), 400),
    (TRIPLE, triple(b"-Infinity"), 400),
    (TRIPLE, triple(b"1e999"), 400),
    (TRIPLE, triple(b"1.7976931348623158e308"), 400),
    (TRIPLE, triple(b"9" * 5000), 400),
    (TRIPLE, triple(b"0e" + b"9" * 5000), OK),
    (TRIPLE, triple(b"1e-" + b"9" * 5000), OK),
    (TRIPLE, triple(b'"\\ud800"'), 400),
    (TRIPLE, triple(b'"\\ud83d\\ude00\\u0000"'), OK),
    (TRIPLE, triple(b'"\xff"'), 400),
    (TRIPLE, triple(b'"\xed\xa0\x80"'), 400),
    (TRIPLE, triple(b'"\n"'), 400),
    (TRIPLE, triple(b'{"node":"","other":[1]}'), OK),
    (TRIPLE, triple(b'{"node":"a","node":"a"}'), 422),
    (TRIPLE, triple(b'{"node":"a","other":1e999}'), 400),
    (TRIPLE, triple(b'{"node":1}'), 422),
    (TRIPLE, triple(b'["a"]'), 422),
    (TRIPLE, triple(nested(126)), 422),
    (TRIPLE, triple(nested(127)), 400),
    (TRIPLE, triple(b"1", extra=b'[1e999,"\\ud800","\xff",{"\xff":1}]'), OK),
    (TRIPLE, triple(b"1", extra=nested(500)), OK),
    (TRIPLE, triple(b"1", extra=b"NaN"), 400),
    (TRIPLE, b'{"extra":[1,]}', 400),
    (BATCH, b'{"triples":[]}', OK),
    (BATCH, b'[[["s","p",true]]]', OK),
    (BATCH, b'{"triples":{}}', 422),
    (BATCH, b'{"triples":[["s","p",1],["","p",1]]}', 400),
    (BATCH, b'{"triples":[["","p",1],["s","p",null]]}', 422),
    (EVENTS, b'{"namespace":"","events":[["","","",""]]}', OK),
    (EVENTS, b'{"events":[]}', 422),
    (EVENTS, event(b'"session":null,"parent_event":"","duration_ms":0'), OK),
    (EVENTS, event(b'"duration_ms":18446744073709551615'), OK),
    (EVENTS, event(b'"duration_ms":18446744073709551616'), 422),
    (EVENTS, event(b'"duration_ms":1.0'), 422),
    (EVENTS, event(b'"duration_ms":-0'), 422),
    (EVENTS, event(b'"fields":{"a":"1","a":"2","type":"t"}'), OK),
    (EVENTS, event(b'"fields":{"a":1}'), 422),
    (EVENTS, event(b'"fields":null'), 422),
    (REMEMBER, memory(b"null", b'"embedding":null'), OK),
    (REMEMBER, b'{"entry_type":"t"}', 422),
    (REMEMBER, b'["t",1,[],0.5,null]', OK),
    (REMEMBER, memory(more=b'"tags":null'), 422),
    (REMEMBER, memory(more=b'"importance":null'), 422),
    (REMEMBER, memory(more=b'"importance":1e39,"embedding":[1,-1e39]'), OK),
    (REMEMBER, memory(more=b'"embedding":[1,true]'), 422),
    (REMEMBER, memory(more=b'"embedding":[1,1e999]'), 400),
    (REMEMBER, memory(b'{"a":1e999,"a":1}'), 400),
    (REMEMBER, memory(nested(126)), OK),
    (REMEMBER, memory(nested(127)), 400),
    (REMEMBER, memory(nested(5000)), 400),
    (REMEMBER, memory(b'{%s:"[1]"}' % RAW), OK),
]

# Each is paired with the field that makes the snapshot unloadable.
HAZARDS = [
    ("importance", memory(more=b'"importance":1e39')),
    ("importance", memory(more=b'"importance":-3.402823567797337e38')),
    ("embedding", memory(more=b'"embedding":[0,1%s]' % (b"0" * 39))),
    ("data", memory(nested(124, b"{}"))),
    ("data", memory(b'[{"a":1,%s:"1"}]' % RAW)),
    ("data", memory(b'{%s:"%s"}' % (RAW, nested(125)))),
]
HARMLESS = [
    memory(more=b'"importance":3.4028235677973363e38'),
    memory(more=b'"importance":-1e-320,"embedding":[%s]' % b",".join([b"3.4028235e38", b"-3.4028235e38"] * 32)),
    memory(nested(124, b"1")),
    memory(b"[1e39,1.7976931348623157e308,-1.7976931348623155e308,5e-324,18446744073709551616]"),
    memory(b'{"!":1,%s:1}' % RAW),
    memory(b'"\\u0000\\ud83d\\ude00"', b'"other":1e39,"tags":["\\u0130",""]'),
]
