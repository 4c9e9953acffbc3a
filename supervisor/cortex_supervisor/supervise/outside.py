"""Calls to URLs and commands that the owner has set up. No error quotes them or their output: they may hold secrets."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Awaitable, Sequence
from contextlib import suppress

import aiohttp

from cortex_supervisor.cortex.binary import clean_environment
from cortex_supervisor.ownership.processes import signal_group
from cortex_supervisor.upstream.pool import describe


async def failure_of(call: Awaitable[str | None], seconds: float) -> str | None:
    """What is wrong, or None."""
    try:
        async with asyncio.timeout(seconds):
            return await call
    except aiohttp.ClientSSLError:
        return "TLS failed"
    except aiohttp.ClientConnectorError as error:
        return describe(error.os_error)
    except OSError as error:
        return describe(error) if error.errno or isinstance(error, TimeoutError) else type(error).__name__
    except (aiohttp.ClientError, ValueError) as error:
        return f"no valid answer ({type(error).__name__})"


async def get(url: str) -> str | None:
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        return _unless_ok(response)


async def post(url: str, document: bytes) -> str | None:
    """Follows no redirect, which would take the document to somebody whom the owner did not name."""
    headers = {"Content-Type": "application/json"}
    async with (
        aiohttp.ClientSession() as session,
        session.post(url, data=document, headers=headers, allow_redirects=False) as response,
    ):
        return _unless_ok(response)


async def connect(address: str) -> None:
    host, _, port = address.rpartition(":")
    transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, host.strip("[]"), int(port))
    transport.close()


async def run(command: Sequence[str], given: bytes = b"") -> str | None:
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=subprocess.PIPE if given else subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=clean_environment(os.environ),
        start_new_session=True,
    )
    try:
        if process.stdin:
            with suppress(RuntimeError):  # How uvloop says that the command has ended without reading.
                process.stdin.write(given)
            process.stdin.close()
        code = await process.wait()
    finally:
        signal_group(process.pid, signal.SIGKILL)
        await process.wait()
    return f"exit code {code}" if code else None


def _unless_ok(response: aiohttp.ClientResponse) -> str | None:
    return None if 200 <= response.status < 300 else f"HTTP {response.status}"
