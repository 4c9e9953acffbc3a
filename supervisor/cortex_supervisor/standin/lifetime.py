"""Starting and stopping, in Cortex's order."""

import asyncio
import errno
import ipaddress
import os
import signal
import time
from collections.abc import Callable

from cortex_supervisor.standin.connection import Connection
from cortex_supervisor.standin.dispatch import Dispatcher
from cortex_supervisor.standin.faults import Faults
from cortex_supervisor.standin.options import Options, variable
from cortex_supervisor.standin.output import die, log, trace
from cortex_supervisor.standin.service import Service

_MOMENT = 0.005


def run(options: Options) -> None:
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
    try:
        service = Service(options.database)
    except OSError as problem:
        die(1, f'Error: GraphError(Storage("failed to open sled db: {problem}"))')
    time.sleep(int(variable("START_DELAY_MS", "0")) / 1000)
    asyncio.run(_serve(options, service, Dispatcher(service.routes(), faults)))


async def _serve(options: Options, service: Service, dispatcher: Dispatcher) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, _on_signal, number, stopping)
    connections: set[Connection] = set()
    server = await _listen(options, lambda: Connection(dispatcher.serve, connections))
    _repeat(int(variable("SAVE_MS", "500")) / 1000, service.save_tables)
    _repeat(options.flush_seconds, service.save_everything)

    await stopping.wait()
    # Cortex saves first and stops accepting afterwards, so a memory that it takes from here on is lost.
    service.save_everything()
    log("Data flushed successfully")
    await asyncio.sleep(_MOMENT)
    server.close()
    while still_open := [connection for connection in connections if connection.is_open]:
        for connection in still_open:
            connection.close_when_idle()
        await asyncio.sleep(_MOMENT)
    service.save_tables()
    log("Córtex API server stopped")


async def _listen(options: Options, accept: Callable[[], Connection]) -> asyncio.Server:
    host = options.host
    try:
        address = ipaddress.IPv6Address(host[1:-1]) if host.startswith("[") else ipaddress.IPv4Address(host)
    except ValueError:
        die(1, 'Error: Internal("Invalid address: invalid socket address syntax")')
    log(f"Starting Córtex API server on http://{host}:{options.port}")
    try:
        return await asyncio.get_running_loop().create_server(accept, str(address), options.port, backlog=1024)
    except OSError as problem:
        kind = "AddrInUse" if problem.errno == errno.EADDRINUSE else "Other"
        die(1, f'Error: Io(Os {{ code: {problem.errno}, kind: {kind}, message: "{problem.strerror}" }})')


def _on_signal(number: signal.Signals, stopping: asyncio.Event) -> None:
    trace(f"signal {number.name}")
    if not stopping.is_set() and not (number == signal.SIGTERM and variable("IGNORE_SIGTERM")):
        log(f"{number.name} received — shutting down...")
        stopping.set()


def _repeat(seconds: float, action: Callable[[], None]) -> None:
    """Every so many seconds; never, for 0."""

    def tick() -> None:
        _repeat(seconds, action)
        action()

    if seconds:
        asyncio.get_running_loop().call_later(seconds, tick)
