"""Starting and stopping, in Cortex's order."""

import asyncio
import errno
import ipaddress
import signal
from collections.abc import Callable

from cortex_supervisor.standin.connection import Connection
from cortex_supervisor.standin.dispatch import Dispatcher
from cortex_supervisor.standin.options import Options
from cortex_supervisor.standin.output import die, log
from cortex_supervisor.standin.service import Service

_MOMENT = 0.005


def run(options: Options) -> None:
    service = open_service(options)
    service.load_memories()
    asyncio.run(serve(options, service, Dispatcher(service.routes())))


def open_service(options: Options) -> Service:
    try:
        return Service(options.database)
    except OSError as problem:
        die(1, f'Error: GraphError(Storage("failed to open sled db: {problem}"))')


async def serve(
    options: Options,
    service: Service,
    dispatcher: Dispatcher,
    save_seconds: float = 0.5,
    heeds: Callable[[signal.Signals], bool] = bool,
) -> None:
    def on_signal(number: signal.Signals) -> None:
        if heeds(number) and not stopping.is_set():
            log(f"{number.name} received — shutting down...")
            stopping.set()

    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    connections: set[Connection] = set()
    server = await _listen(options, lambda: Connection(dispatcher.serve, connections))
    _repeat(save_seconds, service.save_tables)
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


def _repeat(seconds: float, action: Callable[[], None]) -> None:
    """Every so many seconds; never, for 0."""

    def tick() -> None:
        _repeat(seconds, action)
        action()

    if seconds:
        asyncio.get_running_loop().call_later(seconds, tick)
