"""The route for search, which both listeners serve."""

from urllib.parse import parse_qsl

import structlog

from cortex_supervisor.cortex.lookups import has_namespace
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.search.query import BadQuery, Query
from cortex_supervisor.search.search import Search

log = structlog.get_logger()

PATH = "/_supervisor/search"


async def answer(search: Search, request: Request, *, is_remote: bool = False) -> Answer:
    if has_namespace(request):
        return Answer.error(403, "FORBIDDEN", "Search spans all namespaces, and this token is limited to one.")
    try:
        given = dict(parse_qsl(request.target.partition("?")[2].encode().decode(), errors="strict"))
    except UnicodeError:
        return Answer.error(400, "INVALID_INPUT", "the parameters are not UTF-8 text.")
    try:
        found = await search.find(Query.read(given))
    except BadQuery as error:
        return Answer.error(400, "INVALID_INPUT", str(error))
    except (SupervisorError, JournalError) as error:
        log.warning("a search failed", error=str(error))
        why = "Search is unavailable. The daemon's log says why." if is_remote else str(error)  # It may name a path.
        return Answer.error(503, "SEARCH_UNAVAILABLE", why)
    return Answer.of(200, found)
