"""Finds the programs that we compare with, and installs the missing ones in a cache outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from benchmarks import BenchError

_CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cortex-supervisor"
CACHE = _CACHE_HOME / "bench"
_CORTEX = Path(os.environ.get("CORTEX_CACHE") or _CACHE_HOME / "cortex") / "0.9.1" / "bin" / "aingle-cortex"
_SUPERVISORD = "supervisor~=4.3"
_NPM = {
    "pm2": ("pm2@7", "pm2"),
    "server-memory": ("@modelcontextprotocol/server-memory@2026.8.31", "mcp-server-memory"),
}
"""The package, and its program."""


@cache
def find(name: str) -> Path:
    if name == "cortex":
        if not _CORTEX.exists():
            raise BenchError(f"{_CORTEX} is missing: run `make cortex`")
        return _CORTEX
    if name in ("supervisord", "supervisorctl"):
        return _from_pypi(name)
    if name in _NPM:
        return _from_npm(name)
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return Path(found) if found else _from_debian(name)


def version(name: str) -> str:
    """Installs the program if need be."""
    if name in _NPM:  # Asking one would start it.
        return str(json.loads((find(name).resolve().parents[1] / "package.json").read_text())["version"])
    flag = "--version" if name == "cortex" else "-v"
    said = subprocess.run([find(name), flag], capture_output=True, text=True, timeout=60)
    found = re.search(r"\d+\.\d+\.\d+", said.stdout + said.stderr)
    if not found:
        raise BenchError(f"{find(name)} {flag} gave no version: {said.stderr.strip()}")
    return found[0]


def _from_debian(name: str) -> Path:
    """Unpacks the package and the libraries that it lacks. Nothing is installed, so no service can start."""
    home = CACHE / name
    launcher = home / name
    if launcher.exists():
        return launcher
    if not shutil.which("apt-get"):
        raise BenchError(f"{name} is not on PATH, and only Debian's package can be fetched: install it yourself")
    lists, root = CACHE / "apt-lists", home / "root"
    for folder in (lists / "partial", root):
        folder.mkdir(parents=True, exist_ok=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={lists}", "-o", f"Dir::Cache={lists}"]
    _run([*apt, "update"])
    plan = _run([*apt, "install", "--simulate", "--no-install-recommends", name])
    _run([*apt, "download", *re.findall(r"^Inst (\S+)", plan, re.MULTILINE)], cwd=home)
    for package in home.glob("*.deb"):
        _run(["dpkg-deb", "--extract", package, root])
        package.unlink()
    program = next(root.glob(f"usr/*bin/{name}"))
    libraries = ":".join(sorted({str(library.parent) for library in root.rglob("lib*.so.*")}))
    launcher.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={shlex.quote(libraries)} exec {shlex.quote(str(program))} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def _from_pypi(name: str) -> Path:
    home = CACHE / "supervisord"
    if not (home / "bin" / name).exists():
        _run([sys.executable, "-m", "venv", home])
        _run([home / "bin" / "pip", "install", "--disable-pip-version-check", _SUPERVISORD])
    return home / "bin" / name


def _from_npm(name: str) -> Path:
    home, (package, command) = CACHE / name, _NPM[name]
    program = home / "node_modules" / ".bin" / command
    if not program.exists():
        quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
        _run(["npm", "install", "--prefix", home, *quiet, package])
    return program


def _run(command: Sequence[str | Path], cwd: Path | None = None) -> str:
    words = shlex.join(map(str, command))
    print(f"fetching a peer: {words}", flush=True)
    try:
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    except FileNotFoundError:
        raise BenchError(f"{command[0]} is needed to fetch a peer, and is not on PATH") from None
    if done.returncode:
        raise BenchError(f"{words} failed:\n{done.stderr}")
    return done.stdout
