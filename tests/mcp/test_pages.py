from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from cortex_supervisor.mcp import pages
from cortex_supervisor.mcp.graph import Relation, Row
from tests.support.mcp import entity

TEXTS = st.lists(st.text('ab"\né🙂', max_size=400), max_size=6)


@given(st.lists(st.tuples(st.none() | TEXTS, st.integers(0, 12)), max_size=5))
def test_pages_are_small_and_add_up_to_the_whole(contents):
    nodes = [
        pages.Node(
            place,
            None if texts is None else entity(str(place), *texts),
            (0, place),
            {Relation(str(place), str(to), "knows"): Row("", "", "", (place, to)) for to in range(links)},
        )
        for place, (texts, links) in enumerate(contents)
    ]
    entities, relations, page = {}, [], {"nextCursor": ""}
    with patch.object(pages, "PAGE_BYTES", 300):
        while "nextCursor" in page:
            start, was_cut = pages.read_cursor(page["nextCursor"], 0), "observation is cut" in page.get("note", "")
            page = pages.page(nodes[start[0] :], start)
            assert pages.size_of([page["entities"], page["relations"]]) < 310
            assert "nextCursor" not in page or pages.read_cursor(page["nextCursor"], 0)[:2] > start[:2]
            relations += page["relations"]
            for each in page["entities"]:
                texts, new = entities.setdefault(each["name"], []), list(each["observations"])
                if was_cut:
                    texts[-1], was_cut = texts[-1] + new.pop(0), False
                texts += new
    assert entities == {str(place): texts for place, (texts, _) in enumerate(contents) if texts is not None}
    assert relations == [each.document() for node in nodes for each in node.relations]


def test_a_delete_between_two_pages_of_one_entity_skips_and_cuts_nothing():
    def page_of(texts, cursor=None):
        return pages.page([pages.Node(0, entity("log", *texts), (0, 0), {})], pages.read_cursor(cursor, 0))

    texts = [f"Fact {number} of many" for number in range(2000)]
    first = page_of(texts)
    count = len(first["entities"][0]["observations"])
    assert page_of([*texts, "later"], first["nextCursor"])["entities"][0]["observations"][0] == texts[count]
    assert page_of(texts[1:], first["nextCursor"])["entities"][0]["observations"][0] == texts[1]
