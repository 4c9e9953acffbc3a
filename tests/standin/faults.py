"""Rules that make chosen requests fail. The package's docstring describes them."""

import asyncio
import json
import os
import signal
import socket
import struct
from collections import defaultdict
from typing import Any

from cortex_supervisor.standin.connection import Connection
from cortex_supervisor.standin.messages import Handler, Request, Response, answer
from cortex_supervisor.standin.output import die

Rule = dict[str, Any]

_OUTCOMES = {"status", "reset", "hang", "exit", "kill", "raw"}
_KEYS = _OUTCOMES | {"method", "path", "bodyContains", "times", "apply", "gate", "delayMs", "body", "headers"}


class Faults:
    def __init__(self) -> None:
        self._rules: list[Rule] = []
        self._gates: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def replace(self, text: str | bytearray) -> None:
        """Raises ValueError for a misspelt rule, which would otherwise let a test pass with no fault at all."""
        rules = json.loads(text)
        if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
            raise ValueError("expected a JSON list of rules")
        for rule in rules:
            if unknown := rule.keys() - _KEYS:
                raise ValueError(f"a rule has the unknown keys {sorted(unknown)}; it may have {sorted(_KEYS)}")
            if len(rule.keys() & _OUTCOMES) > 1:
                raise ValueError(f"a rule may have only one of {sorted(_OUTCOMES)}")
        self._rules = rules
        for rule in rules:
            if "gate" in rule:
                self._gates[rule["gate"]].clear()

    def open_gate(self, name: str) -> None:
        self._gates[name].set()

    async def serve(self, connection: Connection, request: Request, handler: Handler) -> Response | None:
        """The answer to send, or None if a rule has dealt with the connection."""
        rule = self._claim(request)
        if rule is None:
            return handler(request)
        applied = handler(request) if rule.get("apply") else None
        if "gate" in rule:
            await self._gates[rule["gate"]].wait()
        if "delayMs" in rule:
            await asyncio.sleep(rule["delayMs"] / 1000)

        if "status" in rule:
            return _scripted(rule)
        if "exit" in rule:
            die(rule["exit"], "Error: a fault rule ended the stand-in")
        if rule.get("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        elif rule.get("reset"):
            _reset(connection.transport)
        elif "raw" in rule:
            connection.end_with(rule["raw"].encode("latin-1"))
        elif not rule.get("hang"):
            return applied or handler(request)
        return None

    def _claim(self, request: Request) -> Rule | None:
        for rule in self._rules:
            if (
                rule.get("times") != 0
                and rule.get("method", request.method) == request.method
                and request.target.startswith(rule.get("path", ""))
                and rule.get("bodyContains", "").encode() in request.body
            ):
                if rule.get("times"):
                    rule["times"] -= 1
                return rule
        return None


def _scripted(rule: Rule) -> Response:
    body = rule.get("body", {"error": "Internal error: injected fault", "code": "INTERNAL_ERROR"})
    if isinstance(body, str):
        response = Response(rule["status"], body.encode(), "text/plain; charset=utf-8")
    else:
        response = answer(body, rule["status"])
    response.headers |= {name.lower(): str(value) for name, value in rule.get("headers", {}).items()}
    return response


def _reset(transport):
    if not transport.is_closing():
        no_linger = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        transport.abort()
