"""The routes that change state or show what clients sent. Each needs the token."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from cortex_supervisor.backup import plan
from cortex_supervisor.cortex.messages import Answer, Request
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.logs import Logbook
from cortex_supervisor.settings.changes import Reload
from cortex_supervisor.supervise.supervisor import Supervisor

LONGEST_POLL = 60


class BadRequest(SupervisorError):
    pass


@dataclass
class Control:
    supervisor: Supervisor
    logbook: Logbook
    request_stop: Callable[[], None]
    reload_settings: Callable[[], Awaitable[Reload]]
    hand_over: Callable[[str], Awaitable[Mapping[str, object]]]

    async def restart(self, request: Request) -> Answer:
        return Answer.of(200, {"message": await self.supervisor.lifecycle.restart()})

    async def stop(self, request: Request) -> Answer:
        self.request_stop()
        return Answer.of(202, {"message": "Stopping."})

    async def reload(self, request: Request) -> Answer:
        reload = await self.reload_settings()
        later = {"needDaemonRestart": reload.need_daemon_restart, "needCortexRestart": reload.need_cortex_restart}
        return Answer.of(200, {"changed": reload.changed, **later})

    async def update(self, request: Request) -> Answer:
        candidate = _absolute_path(request, "candidate", "a binary")
        return Answer.of(200, (await self.supervisor.lifecycle.update(Path(candidate))).document())

    async def handover(self, request: Request) -> Answer:
        python = _absolute_path(request, "python", "the interpreter that is to take over")
        return Answer.of(202, await self.hand_over(python))

    async def logs(self, request: Request) -> Answer:
        after = _number(request, "after", 0)
        deadline = time.monotonic() + min(_number(request, "wait", 0), LONGEST_POLL)
        # Entries also come from threads, so this looks instead of being told.
        while self.logbook.count <= after and time.monotonic() < deadline and not self.supervisor.view.exited:
            await asyncio.sleep(0.1)
        return Answer.of(200, {"entries": [entry for entry in list(self.logbook.entries) if entry["n"] > after]})

    async def show_queue(self, request: Request) -> Answer:
        return Answer.of(200, await self.supervisor.review.show(int(_number(request, "limit", 100))))

    async def retry(self, request: Request) -> Answer:
        return Answer.of(200, await self.supervisor.review.change("retry", _document(request)))

    async def drop(self, request: Request) -> Answer:
        return Answer.of(200, await self.supervisor.review.change("drop", _document(request)))

    async def catch_up(self, request: Request) -> Answer:
        await self.supervisor.upkeep.catch_up(whole=_document(request).get("whole") is not False)
        return Answer.of(200, {"nextPlan": self.supervisor.restorer.next_number})

    async def purge(self, request: Request) -> Answer:
        self.supervisor.restorer.check_idle()
        return Answer.of(200, await self.supervisor.upkeep.purge())

    async def restore(self, request: Request) -> Answer:
        folder = _document(request).get("plan")
        if not isinstance(folder, str) or not re.fullmatch(r"\w{1,100}", folder):
            raise BadRequest('expected {"plan": the name of a folder in <dataDir>/supervisor/scratch}.')
        await self.supervisor.restorer.begin(self.supervisor.layout.scratch / folder / plan.FILE_NAME)
        return Answer.of(202, {"message": "Restoring."})

    async def restore_progress(self, request: Request) -> Answer:
        return Answer.of(200, await self.supervisor.restorer.progress())


def _document(request: Request) -> Mapping[str, Any]:
    try:
        document = json.loads(request.body)
        json.dumps(document, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise BadRequest("the body has an unpaired surrogate, which is not text.") from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise BadRequest("expected a JSON object as the body.")
    return document


def _absolute_path(request: Request, name: str, of: str) -> str:
    path = _document(request).get(name)
    if not isinstance(path, str) or not path.startswith("/") or "\0" in path:
        raise BadRequest(f'expected {{"{name}": the absolute path of {of}}}.')
    return path


def _number(request: Request, name: str, default: float) -> float:
    given = parse_qs(request.target.partition("?")[2]).get(name, [str(default)])[0]
    if len(given) > 20 or not given.replace(".", "", 1).isdecimal():
        raise BadRequest(f"expected a number, 0 or more, for {name}.")
    return float(given)
