"""What the proxies stand in front of: the real Cortex, or nginx with fixed answers."""

import json
import secrets
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import BenchError, peers
from benchmarks.client import HEALTH, READ, TRIPLES, ask, count_triples, store_triples, triple
from benchmarks.processes import Server, free_port, scratch, serving

CORTEX_ENV = {
    "NO_COLOR": "1",
    "RUST_LOG": "aingle_cortex=info",
    "AINGLE_JWT_SECRET": secrets.token_urlsafe(48),
    "AINGLE_ADMIN_PASSWORD": secrets.token_urlsafe(15),
}
"""What the daemon gives its child. Without it, the peers' Cortex would log every request and skip a password hash."""
SMALL_STORE = 1000

_TRIPLE = {"id": "0" * 64, **triple("seed:1"), "created_at": "2026-01-01T00:00:00+00:00"}
_HEALTH = {"status": "healthy", "components": {"graph": {"status": "healthy", "message": "0 triples"}}}
_MEMORY_STATS = {"stm_count": 0, "stm_capacity": 100_000, "ltm_entity_count": 0, "total_memory_bytes": 0}
_NGINX = f"""
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 8192; }}
http {{
  access_log off;
  default_type application/json;
  keepalive_requests 1000000000;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:PORT backlog=4096;
    location = {TRIPLES} {{
      if ($request_method = POST) {{ return 201 '{json.dumps(_TRIPLE)}'; }}
      return 200 '{json.dumps({"triples": [_TRIPLE], "total": 1, "limit": 100, "offset": 0})}';
    }}
    location = {HEALTH} {{ return 200 '{json.dumps(_HEALTH)}'; }}
    location = /api/v1/flush {{ return 200 '{{"ok":true}}'; }}
    location = /api/v1/memory/recall {{ return 200 '[]'; }}
    location = /api/v1/memory/stats {{ return 200 '{json.dumps(_MEMORY_STATS)}'; }}
    location = /api/v1/memory/checkpoints {{ return 200 '[]'; }}
    location = /api/v1/stats {{ return 200 '{{"graph":{{"triple_count":1}}}}'; }}
    location = /api/v1/proofs {{ return 200 '{{"proofs":[]}}'; }}
    location = /api/v1/proofs/stats {{ return 200 '{{"total_proofs":0}}'; }}
    location / {{ return 404; }}
  }}
}}
"""


def cortex_arguments(port: int, data: Path) -> list[str]:
    return ["--host", "127.0.0.1", "--port", str(port), "--db", str(data / "graph.sled")]


@contextmanager
def cortex(stored: int = 0) -> Iterator[Server]:
    with scratch() as home, cortex_on(fill(home / "data", stored)) as server:
        yield server


@contextmanager
def nginx() -> Iterator[Server]:
    port = free_port()
    with scratch() as home, serving([nginx_as_cortex(home, port)], port, home) as server:
        yield server


def nginx_as_cortex(home: Path, port: int) -> Path:
    """A program that the daemon can own as its Cortex. It would pace itself towards one that it only attached to."""
    config, program = home / "nginx.conf", home / "nginx-as-cortex"
    config.write_text(_NGINX.replace("PORT", str(port)))
    command = shlex.join(map(str, [peers.find("nginx"), "-e", "stderr", "-p", home, "-c", config]))
    program.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec echo 0.9.1\nexec {command}\n')
    program.chmod(0o755)
    return program


def fill(data: Path, stored: int) -> Path:
    """Makes `data` a data folder with that many triples."""
    if stored:
        shutil.copytree(_seeded(stored).name, data)
    data.mkdir(exist_ok=True)
    return data


@cache
def _seeded(stored: int) -> TemporaryDirectory[str]:
    """Made once, and removed when the benchmark exits."""
    folder = TemporaryDirectory(dir=peers.CACHE, prefix="seed-")
    with cortex_on(Path(folder.name)) as server:
        store_triples(server.port, "seed", stored)
        ask(server.port, "/api/v1/flush", {})
        if count_triples(server.port) != stored or len(ask(server.port, READ)["triples"]) != 1:
            raise BenchError(f"Cortex does not hold the {stored:,} triples that it was given")
    return folder


@contextmanager
def cortex_on(data: Path) -> Iterator[Server]:
    port = free_port()
    with serving([peers.find("cortex"), *cortex_arguments(port, data)], port, data, CORTEX_ENV) as server:
        yield server
