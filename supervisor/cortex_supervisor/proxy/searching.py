"""The routes for search and for the entities of MCP clients, which both listeners serve."""

from urllib.parse import parse_qsl

import structlog

from cortex_supervisor.cortex.lookups import has_namespace
from cortex_supervisor.cortex.messages import JSON_HEADER, Answer, Request
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.search.entities import LookUp
from cortex_supervisor.search.query import BadQuery, Query
from cortex_supervisor.supervise.supervisor import Supervisor
from cortex_supervisor.waiting import parsing

log = structlog.get_logger()

SEARCH, ENTITIES = ("GET", "/_supervisor/search"), ("POST", "/_supervisor/entities")


async def answer(supervisor: Supervisor, request: Request, *, is_remote: bool = False) -> Answer:
    if has_namespace(request):
        return Answer.error(403, "FORBIDDEN", "Search spans all namespaces, and this token is limited to one.")
    try:
        if request.path == ENTITIES[1]:
            asked = await parsing(request.size, LookUp.read, request.body)
            return Answer(200, JSON_HEADER, await supervisor.entities.look_up(asked, request.client))
        found = await supervisor.search.find(_query_in(request))
    except BadQuery as error:
        return Answer.error(400, "INVALID_INPUT", str(error))
    except (SupervisorError, JournalError) as error:
        log.warning("a search failed", error=str(error))
        why = "Search is unavailable. The daemon's log says why." if is_remote else str(error)  # It may name a path.
        return Answer.error(503, "SEARCH_UNAVAILABLE", why)
    return Answer.of(200, found)


def _query_in(request: Request) -> Query:
    try:
        return Query.read(dict(parse_qsl(request.target.partition("?")[2].encode().decode(), errors="strict")))
    except UnicodeError:
        raise BadQuery("the parameters are not UTF-8 text.") from None
