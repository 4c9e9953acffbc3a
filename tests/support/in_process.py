"""Daemons that run in this process, so that a test can shorten the waits that no setting reaches."""

import asyncio
import gc
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import structlog
import uvloop

from cortex_supervisor.daemon import Daemon
from cortex_supervisor.logs import Logbook
from cortex_supervisor.ownership.lock import sole_supervisor
from cortex_supervisor.settings.load import load
from tests.support.net import wait_until


class _Loop(uvloop.Loop):
    """Only the main thread gets signals, so their handlers are kept for us to call."""

    def __init__(self):
        super().__init__()
        self.handlers = {}

    def add_signal_handler(self, number, handler):
        self.handlers[number] = handler


def starter(make_daemon):
    """Takes the arguments of `make_daemon`, and returns the installation once its daemon serves."""
    with ExitStack() as stack:

        def start(*arguments, **options):
            daemon = make_daemon(*arguments, **options)
            stack.enter_context(mock.patch.dict(os.environ, daemon.env, clear=True))
            stack.enter_context(sole_supervisor(daemon.layout))
            _run(daemon, stack)
            if daemon.binary.exists():
                daemon.wait_for_state("running")
            return daemon

        yield start


def _run(daemon, stack):
    loaded = load(daemon.config)
    stack.callback(gc.unfreeze)
    stack.callback(structlog.reset_defaults)
    stack.enter_context(mock.patch.multiple(logging.root, handlers=[]))
    stack.enter_context(mock.patch.multiple(logging, raiseExceptions=True))
    logbook = Logbook(loaded.settings.supervisor.log, daemon.log_path)
    stack.callback(logging.root.handlers[0].close)
    urls = []

    async def main():
        await Daemon(loaded, lambda: load(daemon.config), logbook, ()).run(urls.append)

    def serve():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(main())

    def stop():
        if not running.done():
            loop.call_soon_threadsafe(loop.handlers[signal.SIGTERM])
        running.result()

    loop = _Loop()
    running = stack.enter_context(ThreadPoolExecutor(1)).submit(serve)
    stack.callback(stop)
    wait_until(lambda: urls or running.done(), what="the daemon to be ready")
    assert urls, running.exception()
