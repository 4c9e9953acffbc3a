"""What a command can have the supervisor do: through the daemon's routes, or in its own process if no daemon runs."""

import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cortex_supervisor.backup import plan
from cortex_supervisor.errors import SupervisorError
from cortex_supervisor.search.query import Query
from cortex_supervisor.supervise.supervisor import Supervisor

Arguments = Mapping[str, Any]
Result = Mapping[str, Any]


class BadRequest(SupervisorError):
    pass


class Operation(NamedTuple):
    run: Callable[[Supervisor, Arguments], Awaitable[Result]]
    needs_cortex: bool = False
    """With no daemon, Cortex is started for it."""


async def _restart(supervisor: Supervisor, _: Arguments) -> Result:
    return {"message": await supervisor.lifecycle.restart()}


async def _update(supervisor: Supervisor, arguments: Arguments) -> Result:
    return (await supervisor.lifecycle.update(Path(absolute_path(arguments, "candidate", "a binary")))).document()


async def _catch_up(supervisor: Supervisor, _: Arguments, *, whole: bool = False) -> Result:
    await supervisor.upkeep.catch_up(whole=whole)
    if whole:
        await supervisor.witness.look()
    return {"nextPlan": supervisor.restorer.next_number, "loss": supervisor.witness.loss}


async def _purge(supervisor: Supervisor, arguments: Arguments) -> Result:
    return await supervisor.purge.begin(min(int(number(arguments, "upTo", 2**53)), supervisor.journal.feed.last))


async def _restore(supervisor: Supervisor, arguments: Arguments) -> Result:
    folder = arguments.get("plan")
    if not isinstance(folder, str) or not re.fullmatch(r"\w{1,100}", folder):
        raise BadRequest('expected {"plan": the name of a folder in <dataDir>/supervisor/scratch}.')
    await supervisor.restorer.begin(supervisor.layout.scratch / folder / plan.FILE_NAME)
    return {"state": "running", "done": 0}


OPERATIONS = {
    "POST restart": Operation(_restart),
    "POST update": Operation(_update, needs_cortex=True),
    "GET queue": Operation(lambda supervisor, given: supervisor.review.show(int(number(given, "limit", 100)))),
    "POST queue/retry": Operation(lambda supervisor, given: supervisor.review.change("retry", given)),
    "POST queue/drop": Operation(lambda supervisor, given: supervisor.review.change("drop", given)),
    "POST archive/catch-up": Operation(_catch_up),
    "POST archive/complete": Operation(lambda *given: _catch_up(*given, whole=True), needs_cortex=True),
    "POST archive/purge": Operation(_purge, needs_cortex=True),
    "POST archive/search": Operation(lambda supervisor, given: supervisor.search.find(Query.read(given), patient=True)),
    "POST archive/accept-loss": Operation(lambda supervisor, _: supervisor.witness.accept()),
    "POST restore": Operation(_restore, needs_cortex=True),
    "GET restore/progress": Operation(lambda supervisor, _: supervisor.restorer.progress()),
}


def absolute_path(arguments: Arguments, name: str, of: str) -> str:
    path = arguments.get(name)
    if not isinstance(path, str) or not path.startswith("/") or "\0" in path:
        raise BadRequest(f'expected {{"{name}": the absolute path of {of}}}.')
    return path


def number(arguments: Arguments, name: str, default: float) -> float:
    given = str(arguments.get(name, default))
    if len(given) > 20 or not given.replace(".", "", 1).isdecimal():
        raise BadRequest(f"expected a number, 0 or more, for {name}.")
    return float(given)
