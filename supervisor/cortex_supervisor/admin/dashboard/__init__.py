"""The dashboard: the files of this folder, served as two pages that can load and run nothing else."""

import base64
import hashlib
from functools import cache
from pathlib import Path

from cortex_supervisor.cortex.messages import Answer


@cache
def page() -> Answer:
    return _assembled("index.html", ["style.css"], ["stream.js", "charts.js", "page.js"])


@cache
def memory_page() -> Answer:
    scripts = [f"memory/{name}.js" for name in ("dom", "daemon", "entries", "views", "undo", "page")]
    return _assembled("memory/index.html", ["style.css", "memory/style.css"], scripts)


def _assembled(document: str, styles: list[str], scripts: list[str]) -> Answer:
    style, script = "".join(map(_read, styles)), "".join(map(_read, scripts))
    html = _read(document).replace("/* style */", style).replace("/* script */", script)
    policy = (
        "default-src 'none'",
        f"style-src {_digest(style)}",
        f"script-src {_digest(script)}",
        "connect-src 'self'",
        "img-src data:",  # The empty icon, without which a browser asks Cortex for /favicon.ico.
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
    )
    return (
        Answer(200, body=html.encode())
        .with_header("Content-Type", "text/html; charset=utf-8")
        .with_header("Content-Security-Policy", "; ".join(policy))
        .with_header("X-Content-Type-Options", "nosniff")
        .with_header("Referrer-Policy", "no-referrer")
        .with_header("Cross-Origin-Opener-Policy", "same-origin")
        .with_header("Cache-Control", "no-store")
    )


def _read(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
