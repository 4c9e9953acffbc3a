"""The memory view's routes, and which of them need its key."""

import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar
from urllib.parse import parse_qsl

from cortex_supervisor.admin import dashboard
from cortex_supervisor.admin.control import arguments_of
from cortex_supervisor.admin.memory import undo
from cortex_supervisor.admin.memory.contents import PAGE, Contents, Document
from cortex_supervisor.admin.memory.key import Key
from cortex_supervisor.admin.memory.runs import Runs
from cortex_supervisor.admin.operations import Arguments, BadRequest
from cortex_supervisor.backup.differences import FOR_EVER
from cortex_supervisor.backup.records import reading
from cortex_supervisor.cortex.lookups import has_namespace
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.cortex.routes import Store
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.journal.commits import JournalError
from cortex_supervisor.search.query import BadQuery, Query
from cortex_supervisor.supervise.report import Report
from cortex_supervisor.waiting import in_thread

T = TypeVar("T")

Handler = Callable[[Arguments], Awaitable[Document]]

PATH = "/_supervisor/memory"
_LOCKED = "History and undo need the key from `cortex-supervisor dashboard`."
_STORES = {"triple": Store.TRIPLES, "memory": Store.MEMORIES}
_COUNTING_SHARE = 0.05
"""Counting reads every entry, so while clients write it gets at most this share of a core."""


class Locked(SupervisorError):
    pass


class MemoryView:
    def __init__(self, report: Report, describe: Callable[[], Awaitable[Document]]) -> None:
        self._describe = describe
        self._report = report
        self._supervisor = report.supervisor
        self._key = Key(time.monotonic)
        self._undo = undo.Undo(report.supervisor, report.current)
        # A thread each, so that a list never waits for a count. Only their own threads touch `_runs` and `_counts`.
        self._listing, self._grouping, self._counting = self._threads = [
            ThreadPoolExecutor(1, "memory-view") for _ in range(3)
        ]
        self._runs = Runs(self._undo.starts)
        self._counts: Document = {"position": None}
        self._recount_at = 0.0

    def routes(self) -> dict[tuple[str, str], Callable[[Request], Awaitable[Answer]]]:
        for_all: dict[str, Handler] = {
            "GET state": self._state,
            "GET counts": self._count,
            "GET entries": lambda given: self._read(lambda it: it.browse(given, _page(given))),
            "GET search": self._search,
            "GET entry": partial(self._entry, even_deleted=False),
            "GET subject": lambda given: self._read(lambda it: it.subject(_text(given, "name"), _page(given))),
            "POST unlock": self._unlock,
        }
        with_key: dict[str, Handler] = {
            "GET unlocked-state": self._state,
            "GET past-entry": partial(self._entry, even_deleted=True),
            "GET history": self._history,
            "GET runs": lambda given: self._read(partial(self._list_runs, given), self._grouping),
            "GET run": self._run,
            "POST preview/forget": lambda given: self._undo.preview(
                _text(given, "preview"), undo.forgetting(_text(given, "store"), _text(given, "id"))
            ),
            "POST preview/forget-subject": lambda given: self._undo.preview(
                _text(given, "preview"), undo.forgetting_subject(_text(given, "name"))
            ),
            "POST preview/undo": lambda given: self._undo.preview(
                _text(given, "preview"),
                undo.undoing(_text(given, "client"), _whole(given, "first"), _whole(given, "last", FOR_EVER)),
            ),
            "GET preview": lambda given: self._undo.steps(_text(given, "preview"), _page(given)),
            "GET preview/progress": self._compared,
            "POST cancel": self._cancel,
            "POST confirm": lambda given: self._undo.confirm(_text(given, "preview")),
            "GET progress": self._progress,
        }
        return {("GET", PATH): _the_page} | {
            (method, f"{PATH}/{route}"): partial(self._answer, handler, name in with_key)
            for name, handler in (for_all | with_key).items()
            for method, route in [name.split()]
        }

    async def give_key(self, _: Request) -> Answer:
        """For the holder of the control token."""
        return Answer.of(200, {"key": self._key.secret, "ticket": self._key.issue_ticket()})

    async def run(self) -> None:
        try:
            await self._undo.run()
        finally:
            for thread in self._threads:
                thread.shutdown(cancel_futures=True)

    async def _answer(self, handler: Handler, needs_key: bool, request: Request) -> Answer:
        """The key comes in a header, which no browser adds by itself, and which another site's page may not set."""
        if request.header(b"sec-fetch-site") not in ("", "none", "same-origin"):
            return Answer.error(403, "FORBIDDEN", "Only the dashboard itself may use this route.")
        if has_namespace(request):
            return Answer.error(403, "FORBIDDEN", "This route spans all namespaces, and this token is limited to one.")
        try:
            if needs_key and not self._key.fits(request.header(b"authorization").removeprefix("Bearer ")):
                raise Locked(_LOCKED)
            query = dict(parse_qsl(request.target.partition("?")[2], keep_blank_values=True))
            document = await handler(arguments_of(request) if request.method == "POST" else query)
        except Locked as error:
            return Answer.error(401, "AUTH_ERROR", str(error)).with_header("WWW-Authenticate", "Bearer")
        except (BadRequest, BadQuery) as error:
            return Answer.error(400, "INVALID_INPUT", str(error))
        except (SupervisorError, JournalError) as error:
            return Answer.error(409, "NOT_DONE", str(error))
        return Answer.of(200, document).with_header("Cache-Control", "no-store")

    async def _unlock(self, given: Arguments) -> Document:
        if not self._key.admits(_text(given, "key")):
            raise Locked(_LOCKED)
        return {"key": self._key.secret}

    async def _state(self, _: Arguments) -> Document:
        """The page asks for this each second, and for the rest only when `position` has moved."""
        archive, status = self._supervisor.archive, await self._describe()
        return {
            "position": archive.feed.applied,
            "filling": archive.state == "filling",
            "detached": archive.detached,
            "error": archive.error,
            **{name: status[name] for name in ("configOption", "variables")},
        }

    async def _read(self, work: Callable[[Contents], T], thread: Executor | None = None) -> T:
        def read() -> T:
            with reading(self._supervisor.layout.archive) as records:
                return work(Contents(records, self._report.current.settings.supervisor.protected_names))

        with suppress(JournalError):  # What it holds can still be shown, and `state` says that it is behind.
            await self._supervisor.archive.feed.reach()
        return await in_thread(read, on=thread or self._listing)

    async def _count(self, _: Arguments) -> Document:
        def count(contents: Contents) -> Document:
            position, began = self._supervisor.archive.feed.applied, time.monotonic()
            if position != self._counts["position"] and began >= self._recount_at:
                self._counts = contents.counts() | {"position": position}
                self._recount_at = began + (time.monotonic() - began) / _COUNTING_SHARE
            return self._counts

        return await self._read(count, self._counting)

    async def _search(self, given: Arguments) -> Document:
        """The results of the public route, in the form that the page's other lists have."""
        offset = _page(given) * PAGE
        query = Query.read({"q": _text(given, "q"), "kind": given.get("kind", ""), "limit": PAGE, "offset": offset})
        found = await self._supervisor.search.find(query)
        names = [(_STORES[result["kind"]], result["id"]) for result in found["results"]]
        items = await self._read(lambda it: it.named(names))
        items = [item for item in items if item["kind"] != "erased"]
        return {
            "items": items,
            "more": found["total"] > offset + PAGE,
            "total": found["total"],
            "complete": found["complete"],
        }

    async def _entry(self, given: Arguments, *, even_deleted: bool) -> Document:
        name = _text(given, "store"), _text(given, "id")
        return {"entry": await self._read(lambda it: it.whole(*name, even_deleted=even_deleted))}

    async def _history(self, given: Arguments) -> Document:
        if "subject" in given:
            return await self._read(lambda it: it.history_of_subject(given["subject"], _page(given)))
        return await self._read(lambda it: it.history_of_entry(_text(given, "store"), _text(given, "id"), _page(given)))

    def _list_runs(self, given: Arguments, contents: Contents) -> Document:
        if contents.is_outdated(self._runs):
            self._runs = Runs(self._undo.starts)
        contents.extend(self._runs)
        runs = [run for run in self._runs.newest_first(time.time()) if given.get("client", run.client) == run.client]
        return contents.runs(runs, _page(given))

    async def _run(self, given: Arguments) -> Document:
        run = given.get("client"), _whole(given, "first"), _whole(given, "last")
        return await self._read(lambda it: it.changes_in_run(*run, _page(given)))

    async def _compared(self, given: Arguments) -> Document:
        return {"compared": self._undo.compared(_text(given, "preview"))}

    async def _cancel(self, given: Arguments) -> Document:
        self._undo.cancel(_text(given, "preview"))
        return {}

    async def _progress(self, given: Arguments) -> Document:
        progress = await self._undo.progress(_whole(given, "plan"))
        if progress["state"] != "running":
            self._recount_at = 0.0  # The owner expects to see the effect at once.
        return progress


async def _the_page(_: Request) -> Answer:
    return dashboard.memory_page()


def _text(given: Arguments, name: str) -> str:
    if not isinstance(text := given.get(name), str):
        raise BadRequest(f"expected text for {name}.")
    return text


def _whole(given: Arguments, name: str, default: int | None = None, most: int = FOR_EVER) -> int:
    digits = str(given.get(name, default))
    if not (len(digits) < 20 and digits.isdecimal() and int(digits) <= most):
        raise BadRequest(f"expected a whole number from 0 to {most} for {name}.")
    return int(digits)


def _page(given: Arguments) -> int:
    return _whole(given, "page", 0, FOR_EVER // PAGE)
