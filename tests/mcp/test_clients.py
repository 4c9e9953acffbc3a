"""Other people's clients, and starting the server."""

import codecs
import json
import signal
import subprocess
import sys

import pytest
from mcp import Client, ClientSession, StdioServerParameters, stdio_client, types
from mcp.types.version import KNOWN_PROTOCOL_VERSIONS

from tests.support.daemon import COMMAND
from tests.support.mcp import NODE, entity, from_npm
from tests.support.net import free_port

OLDEST, NEWEST = KNOWN_PROTOCOL_VERSIONS[0], KNOWN_PROTOCOL_VERSIONS[-1]


def arguments_for(daemon, graph):
    return ["mcp", "--config", str(daemon.config), "--graph", graph]


async def store_and_find(client):
    assert len((await client.list_tools()).tools) == 10
    assert not (await client.call_tool("create_entities", {"entities": [entity("Alice", "likes tea")]})).is_error
    found = await client.call_tool("search_nodes", {"query": "tea"})
    assert json.loads(found.content[0].text) == {"entities": [entity("Alice", "likes tea")], "relations": []}


async def test_the_sdks_client_on_the_oldest_revision(shared):
    server = StdioServerParameters(command=COMMAND, args=arguments_for(shared, "oldest"), env=shared.env)
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        introduction = types.InitializeRequestParams(
            protocol_version=OLDEST,
            capabilities=types.ClientCapabilities(),
            client_info=types.Implementation(name="old client", version="1"),
        )
        agreed = await session.send_request(types.InitializeRequest(params=introduction), types.InitializeResult)
        assert agreed.protocol_version == OLDEST
        session.adopt(agreed)
        await session.send_notification(types.InitializedNotification())
        await store_and_find(session)
    assert "oldest/Alice" in shared.run("history", "--client", "old client").stdout


async def test_the_sdks_client_on_the_newest_revision(shared):
    server = StdioServerParameters(command=COMMAND, args=arguments_for(shared, "newest"), env=shared.env)
    async with Client(stdio_client(server), client_info=types.Implementation(name="new client", version="1")) as client:
        assert client.protocol_version == NEWEST
        await store_and_find(client)
    assert "newest/Alice" in shared.run("history", "--client", "new client").stdout


@pytest.mark.slow
def test_the_inspector(shared, tmp_path):
    server = {"command": COMMAND, "args": arguments_for(shared, "inspected")}
    (settings := tmp_path / "clients.json").write_text(json.dumps({"mcpServers": {"memory": server}}))
    command = [NODE, from_npm("mcp-inspector"), "--cli", "--config", settings, "--server", "memory", "--method"]

    def inspect(*arguments):
        done = subprocess.run([*command, *arguments], env=shared.env, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert len(inspect("tools/list")["tools"]) == 10
    entities = [entity("Alice", "likes tea")]
    stored = inspect("tools/call", "--tool-name", "create_entities", "--tool-arg", f"entities={json.dumps(entities)}")
    assert stored["structuredContent"] == {"entities": entities}


def test_a_first_run_with_no_cortex_works_past_proxies_and_prints_only_protocol(make_daemon):
    daemon = make_daemon(False)
    proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY", "ALL_PROXY"), f"http://127.0.0.1:{free_port()}")
    env = daemon.env | proxies | {"no_proxy": "", "NO_PROXY": "", "LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    hello = {"protocolVersion": OLDEST, "capabilities": {}, "clientInfo": {"name": "名前\n" * 60, "version": "1"}}
    pipe = subprocess.PIPE
    with subprocess.Popen([COMMAND, *arguments_for(daemon, "any")], env=env, stdin=pipe, stdout=pipe) as server:

        def ask(before, method, **parameters):
            message = {"jsonrpc": "2.0", "id": method, "method": method, "params": parameters}
            server.stdin.write(before + json.dumps(message).encode() + b"\r\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())["result"]

        ask(codecs.BOM_UTF8, "initialize", **hello)
        stored = ask(b"\n\xff junk\n", "tools/call", name="create_entities", arguments={"entities": [entity("Zoë")]})
        assert stored["structuredContent"]["entities"] == [entity("Zoë")]
        assert "cortex-supervisor status" in stored["content"][1]["text"]
        assert server.communicate(timeout=30)[0] == b""
    assert "名前 名前" in daemon.run("history").stdout


def test_ctrl_c_ends_it_though_its_input_is_open(shared, connect):
    (client := connect(shared)).call("read_graph")
    client.process.send_signal(signal.SIGINT)
    assert client.process.wait(timeout=30)


def test_without_the_extra_it_says_how_to_get_it_and_starts_nothing(make_daemon):
    daemon = make_daemon()
    program = "import sys; sys.modules['mcp'] = None; from cortex_supervisor.cli import main; main()"
    command = [sys.executable, "-c", program, *arguments_for(daemon, "any")]
    done = subprocess.run(command, env=daemon.env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    assert "pip install '.[mcp]'" in done.stderr
    assert not daemon.layout.data.exists()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--token-file", "a.token"], "goes with --url"),
        (["--url", "nas:19094"], "expected a URL"),
        (["--url", "http://127.0.0.1:1", "--token-file", "missing.token"], "missing.token"),
        (["--graph", ""], "the name is empty"),
    ],
)
def test_bad_options_are_named(tmp_path, options, complaint):
    done = subprocess.run(
        [COMMAND, "mcp", *options], cwd=tmp_path, env={"HOME": tmp_path}, capture_output=True, text=True
    )
    assert done.returncode and not done.stdout
    assert complaint in done.stderr
