import pytest

from cortex_supervisor.cortex.triples import Triple


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("hi", "4f07f353278b69aeea69fe906196c95df1217ba1d67df5c1f5bbbe4e5a71faad"),
        ({"node": "ex:b"}, "67778b4aa319f4a125423e44cedb3aeb593c0d3d7992ba43d099250f40071c90"),
        (1, "0fb6cda663904b11c0ffd71c71580df5ee207690a4e68af137801d97218f39c1"),
        (-1, "1855cf06c83693548891d053a762f8c5e54d7d4fcbf85c24589bcc9e827ba8a0"),
        (300, "b3f029877a09d4e1c97d2b9fba87f045d99ea3b1ec0253fe5d51818876632196"),
        (1.0, "ba268600f75be762dd3515c90f88e49516ef5cb587776bbf45c2d578651f7279"),
        (True, "2f8f83d3f52da8448d6f8139f8b1b43a03aab3a5f3a9c84bc4737cd5b818ca48"),
    ],
)
def test_a_triple_has_the_id_that_cortex_gave_it(value, expected):
    assert Triple("ex:a", "ex:p", value).id() == expected


def test_names_are_echoed_in_brackets_except_a_node_in_a_batch():
    triple = Triple("s", "p", {"node": "n"})
    shown = {"id": triple.id(), "subject": "<s>", "predicate": "<p>", "created_at": "now"}
    assert triple.echo("now") == shown | {"object": {"node": "<n>"}}
    assert triple.echo("now", in_batch=True) == shown | {"object": {"node": "n"}}
