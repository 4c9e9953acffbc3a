"""A client for an MCP server on standard input and output. It adds next to nothing to the time of a call."""

import itertools
import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from benchmarks import BenchError


class ToolError(BenchError):
    pass


class McpClient:
    def __init__(self, command: Sequence[str | Path], env: Mapping[str, str], name: str = "client") -> None:
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._numbers = itertools.count()
        self._answers: dict[int, Any] = {}
        introduction = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": name, "version": "1"},
        }
        self.receive(self.send("initialize", introduction))
        self._write({"method": "notifications/initialized"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.process:
            self.process.kill()

    def call(self, tool: str, **arguments: object) -> Any:
        """The structured result."""
        result = self.receive(self.begin(tool, **arguments))
        if result.get("isError"):
            raise ToolError(result["content"][0]["text"])
        return result["structuredContent"]

    def begin(self, tool: str, **arguments: object) -> int:
        return self.send("tools/call", {"name": tool, "arguments": arguments})

    def send(self, method: str, parameters: object) -> int:
        self._write({"id": (number := next(self._numbers)), "method": method, "params": parameters})
        return number

    def receive(self, number: int) -> Any:
        assert self.process.stdout
        while number not in self._answers:
            if not (line := self.process.stdout.readline()):
                raise BenchError(f"the MCP server exited with {self.process.wait()}")
            answer = json.loads(line)
            self._answers[answer.get("id")] = answer
        if "error" in (answer := self._answers.pop(number)):
            raise BenchError(answer["error"]["message"])
        return answer["result"]

    def _write(self, message: Mapping[str, object]) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()
