"""Litestream, and an S3 on loopback for it to write to."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.net import Http, free_port, wait_until

CONFIG = Path(__file__).parents[2] / "config" / "litestream.yml"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed; .ci/run shows how")


@contextlib.contextmanager
def running(command, log, **options):
    with log.open("ab") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def s3(folder):
    """Yields the variables that config/litestream.yml needs to reach an empty bucket."""
    folder.mkdir()
    keys = [{"accessKey": "test", "secretKey": "test"}]
    identities = [
        {"name": "anonymous", "actions": ["Admin"]},
        {"name": "test", "credentials": keys, "actions": ["Admin"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"-{part}.{kind}": free_port() for part in parts for kind in ("port", "port.grpc")}
    command = [
        *[program("weed"), "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"],
        *["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=32", "-volume.max=20"],
        *["-volume.minFreeSpace=0", "-master.raftHashicorp", "-s3.config=s3.json"],
        *[f"{flag}={port}" for flag, port in ports.items()],
    ]
    http = Http(ports["-s3.port"])

    def takes_a_file():
        assert server.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(ConnectionError):
            http.request("PUT", "/bucket")
            return http.request("PUT", "/bucket/trial", body=b"x" * 4096).status == 200

    def remove_its_sockets():
        for port in ports.values():
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink()

    with contextlib.ExitStack() as stack:
        stack.callback(remove_its_sockets)
        server = stack.enter_context(running(command, folder / "log", cwd=folder, env={"HOME": str(folder)}))
        wait_until(takes_a_file, timeout=40, what="the S3 server")
        yield {
            "REPLICA_URL": "s3://bucket/cortex",
            "REPLICA_ENDPOINT": f"http://127.0.0.1:{http.port}",
            "REPLICA_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


class Litestream:
    """With the configuration that we ship."""

    def __init__(self, daemon, variables):
        self._program = program("litestream")
        self._daemon = daemon
        self._env = variables | {"HOME": str(daemon.home), "CORTEX_DATA_DIR": str(daemon.layout.data)}
        self.log = daemon.home / "litestream.log"

    def replicating(self):
        return running([self._program, "replicate", "-config", CONFIG], self.log, env=self._env)

    def restore(self, copy):
        copy.unlink(missing_ok=True)
        command = [self._program, "restore", "-config", CONFIG, "-o", copy, self._daemon.layout.archive]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, timeout=60)
