import json
import shutil
import subprocess
from pathlib import Path

import pytest

from cortex_supervisor.layout import Layout
from tests.support.api import memory, triple

NODE = shutil.which("node")


class Mayros:
    """Shares a home with the daemon, which learns the port and the binary from mayros.json alone."""

    def __init__(self, daemon, *, default_data=False, namespace="mayros"):
        block = {key: daemon.settings["cortex"].pop(key) for key in ("port", "binaryPath", "dataDir")}
        daemon.configure()
        self.file = daemon.home / ".mayros/mayros.json"
        self.secrets = daemon.layout.data / "cortex-secrets.json"
        if default_data:
            del block["dataDir"]
            daemon.layout = Layout(self.file.with_name("cortex-data"))
            self.secrets = self.file.with_name(self.secrets.name)
        self.file.parent.mkdir()
        named = {} if namespace == "mayros" else {"agentNamespace": namespace}
        entries = {
            "memory-semantic": {"config": {"cortex": block} | named},
            "semantic-observability": {"config": named},
        }
        self.file.write_text(json.dumps({"plugins": {"entries": entries}}))
        self._env = daemon.env
        self.launch()

    def launch(self):
        self.process = subprocess.Popen(
            [NODE, Path(__file__).with_name("agent.mjs")],
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def before_each_request(self, step):
        self._step = step
        self.do("pausing", step is not None)

    def ask(self, *order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        while "paused" in (answer := json.loads(self.process.stdout.readline())):
            self._step()
            print(file=self.process.stdin, flush=True)
        return answer

    def do(self, *order):
        answer = self.ask(*order)
        assert "error" not in answer, answer
        return answer["value"]

    def store(self, name):
        self.do("call", "POST", "/triples", triple(name))
        self.do("call", "POST", "/memory/remember", memory(name))

    def recalls(self, *names):
        triples = self.do("call", "POST", "/query", {"predicate": "test:is"})["matches"]
        memories = self.do("call", "POST", "/memory/recall", {})
        return sorted(each["object"] for each in triples) == sorted(each["data"] for each in memories) == sorted(names)


@pytest.fixture
def make_mayros():
    if not NODE:
        pytest.skip("node is missing, and these tests need its fetch (Node 18 or later)")
    made = []
    yield lambda daemon, **options: made.append(Mayros(daemon, **options)) or made[-1]
    for mayros in made:
        mayros.process.kill()
        mayros.process.communicate()
