"""Calls to URLs and commands that the owner has set up. No error quotes them or their output: they may hold secrets."""

import asyncio
import os
import re
import signal
import subprocess
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from cortex_supervisor.cortex.binary import clean_environment
from cortex_supervisor.ownership.processes import signal_group
from cortex_supervisor.settings.hosts import is_loopback
from cortex_supervisor.settings.load import SECRET_NAME, secrets_in
from cortex_supervisor.settings.models import Settings
from cortex_supervisor.settings.tokens import SHORTEST
from cortex_supervisor.upstream.pool import describe

_CORTEX_SECRET = re.compile(rf"AINGLE_.*({SECRET_NAME})", re.IGNORECASE)


async def failure_of(call: Awaitable[str | None], seconds: float) -> str | None:
    """What is wrong, or None."""
    try:
        async with asyncio.timeout(seconds):
            return await call
    except OSError as error:
        return describe(error) if error.errno or isinstance(error, TimeoutError) else type(error).__name__
    except ValueError as error:
        return _invalid(error)


async def get(url: str) -> str | None:
    return await _request("GET", url)


async def post(url: str, document: bytes) -> str | None:
    """Follows no redirect, which would take the document to somebody whom the owner did not name."""
    headers = {"Content-Type": "application/json"}
    return await _request("POST", url, data=document, headers=headers, allow_redirects=False)


async def _request(method: str, url: str, **options: Any) -> str | None:
    import aiohttp  # It takes 9 MiB, so it is loaded only where the settings name a URL.

    try:
        async with aiohttp.request(method, url, proxy=proxy_for(url), **options) as response:
            return None if 200 <= response.status < 300 else f"HTTP {response.status}"
    except aiohttp.ClientSSLError:
        return "TLS failed"
    except aiohttp.ClientHttpProxyError as error:
        return f"the proxy answered {error.status}"
    except aiohttp.ClientProxyConnectionError as error:
        return f"the proxy cannot be reached ({describe(error.os_error)})"
    except aiohttp.ClientConnectorError as error:
        return describe(error.os_error)
    except aiohttp.ClientError as error:
        if isinstance(error, OSError):
            raise
        return _invalid(error)


def proxy_for(url: str) -> str | None:
    """Not aiohttp's `trust_env`, which would send loopback there too, and add passwords from `.netrc`."""
    parts = urlsplit(url)
    host, proxy = parts.hostname or "", getproxies().get(parts.scheme)
    if not proxy or is_loopback(host) or host in ("0.0.0.0", "::") or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def connect(address: str) -> None:
    host, _, port = address.rpartition(":")
    transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, host.strip("[]"), int(port))
    transport.close()


async def run(
    command: Sequence[str], settings: Settings, given: bytes = b"", *, may_linger: bool = False
) -> str | None:
    """With `may_linger`, what a command leaves in the background when it exits 0 is left to finish."""
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=subprocess.PIPE if given else subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=_environment(settings),
        start_new_session=True,
    )
    try:
        if process.stdin:
            with suppress(RuntimeError):  # How uvloop says that the command has ended without reading.
                process.stdin.write(given)
            process.stdin.close()
        code = await process.wait()
    finally:
        if not (may_linger and process.returncode == 0):
            signal_group(process.pid, signal.SIGKILL)
        await process.wait()
    return f"exit code {code}" if code else None


def _environment(settings: Settings) -> dict[str, str]:
    """Ours, less Cortex's secrets and every variable that holds a secret of the settings, whatever its name."""
    secrets = secrets_in(settings)

    def is_secret(value: str) -> bool:
        return any(each in value if len(each) >= SHORTEST else each == value.strip() for each in secrets)

    inherited = clean_environment(os.environ).items()
    return {name: value for name, value in inherited if not (_CORTEX_SECRET.match(name) or is_secret(value))}


def _invalid(error: Exception) -> str:
    return f"no valid answer ({type(error).__name__})"
