"""What the tests of search share."""

from urllib.parse import urlencode

from tests.support.net import wait_until


def ask(http, words, **more):
    return http.get(f"/_supervisor/search?{urlencode({'q': words, **more})}")


def found(http, words, **more):
    """The first answer that is complete."""

    def complete():
        answer = ask(http, words, **more)
        assert answer.status == 200, answer
        return answer.json["complete"] and answer.json

    return wait_until(complete, what="a complete answer")


def values(document):
    return [each.get("object", each.get("data")) for each in document["results"]]


def found_at_once(http, words, **more):
    """The objects of the triples and the data of the memories, from an answer that has to be complete."""
    answer = ask(http, words, **more)
    assert (answer.status, answer.json.get("complete")) == (200, True), answer
    return values(answer.json)
