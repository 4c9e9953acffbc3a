"""The routes that change state or show what clients sent: the operations, and those that only a daemon has."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl

from cortex_supervisor.admin.operations import OPERATIONS, Arguments, BadRequest, Result, absolute_path, number
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.logs import Logbook
from cortex_supervisor.settings.changes import Reload
from cortex_supervisor.supervise.supervisor import Supervisor

LONGEST_POLL = 60
_ONLY_BEGUN = ("stop", "handover", "restore")


@dataclass
class Control:
    supervisor: Supervisor
    logbook: Logbook
    request_stop: Callable[[], None]
    reload_settings: Callable[[], Awaitable[Reload]]
    hand_over: Callable[[str], Awaitable[Result]]

    def routes(self) -> dict[tuple[str, str], Callable[[Request], Awaitable[Answer]]]:
        handlers: dict[str, Callable[[Arguments], Awaitable[Result]]] = {
            "POST stop": self._stop,
            "POST reload": self._reload,
            "POST handover": lambda given: self.hand_over(
                absolute_path(given, "python", "the interpreter that is to take over")
            ),
            "GET logs": self._logs,
            **{name: partial(operation.run, self.supervisor) for name, operation in OPERATIONS.items()},
        }
        return {
            (method, f"/_supervisor/{route}"): partial(_answer, handler, 202 if route in _ONLY_BEGUN else 200)
            for name, handler in handlers.items()
            for method, route in [name.split()]
        }

    async def _stop(self, _: Arguments) -> Result:
        self.request_stop()
        return {"message": "Stopping."}

    async def _reload(self, _: Arguments) -> Result:
        reload = await self.reload_settings()
        later = {"needDaemonRestart": reload.need_daemon_restart, "needCortexRestart": reload.need_cortex_restart}
        return {"changed": reload.changed, **later}

    async def _logs(self, arguments: Arguments) -> Result:
        after = number(arguments, "after", 0)
        deadline = time.monotonic() + min(number(arguments, "wait", 0), LONGEST_POLL)
        # Entries also come from threads, which cannot notify the loop, so this polls.
        while self.logbook.count <= after and time.monotonic() < deadline and not self.supervisor.view.exited:
            await asyncio.sleep(0.1)
        return {"entries": [entry for entry in list(self.logbook.entries) if entry["n"] > after]}


async def _answer(handler: Callable[[Arguments], Awaitable[Result]], status: int, request: Request) -> Answer:
    return Answer.of(status, await handler(arguments_of(request)))


def arguments_of(request: Request) -> Arguments:
    if request.method != "POST":
        return dict(parse_qsl(request.target.partition("?")[2]))
    try:
        document = json.loads(request.body or "{}")
        json.dumps(document, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise BadRequest("the body has an unpaired surrogate, which is not text.") from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise BadRequest("expected a JSON object as the body.")
    return document
