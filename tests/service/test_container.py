"""The container files, as far as they can be tried without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import psutil
import pytest

from cortex_supervisor.settings.models import Remote
from tests.support.api import TRIPLES
from tests.support.daemon import COMMAND
from tests.support.net import Http, free_port
from tests.support.outage import kind, wait_for_verdict

ROOT = Path(__file__).parents[2]
COMPOSE = ROOT / "config" / "compose.yaml"
DOCKERFILE = ROOT / "config" / "Dockerfile"


def list_after(pattern, file):
    [found] = re.findall(rf"^{pattern} (\[.*\])$", file.read_text(), re.MULTILINE)
    return json.loads(found)


def compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            return command
    pytest.skip("neither `docker compose` nor `docker-compose` is installed")


def test_compose_accepts_the_example_and_gates_the_dependant_on_health():
    command = [*compose_command(), "-f", COMPOSE, "config", "--format", "json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    cortex = services["cortex"]

    assert services["agent"]["depends_on"]["cortex"]["condition"] == "service_healthy"
    assert cortex["healthcheck"]["test"] == list_after(" +test:", COMPOSE)
    assert Path(cortex["build"]["context"], cortex["build"]["dockerfile"]).samefile(DOCKERFILE)
    assert [(port["host_ip"], port["target"]) for port in cortex["ports"]] == [("127.0.0.1", Remote().port)]
    assert cortex["secrets"] == services["agent"]["secrets"]


def test_the_dockerfile_copies_the_whole_package_and_none_of_it_is_ignored():
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE.read_text(), re.MULTILINE)
    sources = " ".join(copies).split()
    assert sorted(sources) == sorted(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / source).exists() for source in sources)
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert {Path(folder).parts[0] for folder in wheel["only-include"]} <= set(sources)


def test_with_the_images_settings_alone_only_the_port_with_tokens_is_open(own_loopback, make_daemon):
    text = DOCKERFILE.read_text()
    assert re.findall(r"^EXPOSE (.*)", text, re.MULTILINE) == [str(Remote().port)]
    daemon = make_daemon(hidden=True)
    daemon.env |= re.findall(r"^ENV (CORTEX_\w+)=(.*)", text, re.MULTILINE)
    daemon.env["CORTEX_SUPERVISOR_CORTEX__DATA_DIR"] = str(daemon.layout.data)
    listening = [each.laddr for each in psutil.Process(daemon.start().process.pid).net_connections() if not each.raddr]
    assert {port for host, port in listening if not host.startswith("127.")} == {Remote().port}
    assert Http(Remote().port).get(TRIPLES).status == 401


def test_the_healthcheck_that_the_files_name_passes_on_degraded_and_fails_on_unhealthy_or_silence(make_daemon):
    form, *healthcheck = list_after(" +test:", COMPOSE)
    assert (form, healthcheck) == ("CMD", list_after(" +CMD", DOCKERFILE))

    daemon = make_daemon(False)
    variables = dict(re.findall(r"^ENV (CORTEX_\w+)=(.*)", DOCKERFILE.read_text(), re.MULTILINE))
    variables |= re.findall(r"^ +(CORTEX_\w+): '(.*)'", COMPOSE.read_text(), re.MULTILINE)
    # A test stays on loopback and in its own folder.
    remote, token = Http(free_port()), "the-agents-own-token"
    (daemon.home / "agent_token").write_text(token)
    local = {"0.0.0.0": "127.0.0.1", "/data": str(daemon.layout.data)}
    assert local.keys() <= set(variables.values())
    assert "CORTEX_SUPERVISOR_CORTEX__HOST" not in variables
    for name, value in variables.items():
        daemon.env[name] = local.get(value, value).replace("/run/secrets", str(daemon.home))
    daemon.env["CORTEX_SUPERVISOR_SUPERVISOR__REMOTE__PORT"] = str(remote.port)
    daemon.env["PATH"] = f"{Path(COMMAND).parent}{os.pathsep}{daemon.env['PATH']}"

    def exit_code():
        return subprocess.run(healthcheck, env=daemon.env, cwd=daemon.home, capture_output=True).returncode

    daemon.start("absent")
    assert exit_code() == 0
    [authority] = re.findall(r"http://([^/]+)/", COMPOSE.read_text())
    assert authority == f"cortex:{Remote().port}"
    assert kind(remote.get(TRIPLES, headers={"Host": authority, "Authorization": f"Bearer {token}"})) == (200, "empty")
    assert remote.get(TRIPLES, headers={"Host": authority}).status == 401

    daemon.configure(supervisor={"checks": [{"name": "vital", "command": ["false"], "critical": True}]})
    daemon.control("POST", "reload")
    wait_for_verdict(daemon, "unhealthy", "check_failing", "cortex_absent")
    assert exit_code() == 1
    daemon.kill()
    assert exit_code() == 1
