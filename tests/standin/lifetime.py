"""The stand-in's life, with a fault at each point where a test may want one."""

import asyncio
import os
import signal
import time

from cortex_supervisor.standin import lifetime
from cortex_supervisor.standin.dispatch import Dispatcher
from cortex_supervisor.standin.output import die
from tests.standin.control import Control
from tests.standin.environment import trace, variable
from tests.standin.faults import Faults


class FaultyDispatcher(Dispatcher):
    def __init__(self, routes, faults):
        self._faults = faults
        self._control = Control(faults)
        super().__init__(routes | self._control.routes())

    async def serve(self, connection, request):
        if request.target.startswith("/_standin/"):
            connection.send(request, self.route(request))
        else:
            self._control.record(request)
            await super().serve(connection, request)

    async def respond(self, connection, request):
        response = await self._faults.serve(connection, request, self.route)
        if response and request.path == "/api/v1/health" and (delay := variable("DIE_AFTER_HEALTH_MS")):
            last_words = "Error: the stand-in died after its health check"
            asyncio.get_running_loop().call_later(int(delay) / 1000, die, 3, last_words)
        return response


def run(options):
    trace(f"start {os.getpid()}")
    if variable("IGNORE_SIGTERM"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if code := variable("EXIT_AT_START"):
        die(int(code), "thread 'main' panicked: the stand-in was told to fail at start")
    faults = Faults()
    try:
        faults.replace(variable("FAULTS", "[]"))
    except ValueError as problem:
        die(2, f"Error: STANDIN_FAULTS: {problem}")
    service = lifetime.open_service(options)
    if variable("FORGET") == "triples":
        service.remove_subjects("")
        service.save_tables()
    if variable("FORGET") != "memories":
        service.load_memories()
    time.sleep(int(variable("START_DELAY_MS", "0")) / 1000)
    dispatcher = FaultyDispatcher(service.routes(), faults)
    asyncio.run(lifetime.serve(options, service, dispatcher, int(variable("SAVE_MS", "500")) / 1000, _heeds))


def _heeds(number):
    trace(f"signal {number.name}")
    return not (number == signal.SIGTERM and variable("IGNORE_SIGTERM"))
