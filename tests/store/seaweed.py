"""A real S3 server: SeaweedFS, on loopback, reporting to nobody."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from socket import create_server

import httpx
import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.store.servers import eventually

BUCKET = "models"
_KEY_ID, _SECRET = "test-key", "test-secret"
_PARTS = ("master", "volume", "filer", "s3")


@dataclass
class Seaweed:
    process: subprocess.Popen
    endpoint: str
    filer_url: str

    def use(self, monkeypatch):
        """Make it, and no other store, what this process and its children reach."""
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT_URL", self.endpoint)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", _KEY_ID)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", _SECRET)

    def bucket(self):
        return S3Store(
            BUCKET,
            endpoint=self.endpoint,
            access_key_id=_KEY_ID,
            secret_access_key=_SECRET,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def unfinished(self):
        """The multipart uploads, from the folder where the server keeps their parts."""
        url, headers = f"{self.filer_url}/.uploads/", {"accept": "application/json"}
        reply = httpx.get(url, headers=headers, timeout=60)
        entries = (reply.is_success and reply.json()["Entries"]) or []
        # A part that lands just after an abort leaves a folder that is no upload, and has no key.
        return [entry for entry in entries if entry["Extended"]]

    def objects(self, prefix):
        return self.bucket().list(prefix).collect()


@contextmanager
def seaweed_server(folder):
    if not (program := shutil.which("weed")):
        pytest.skip("weed is not installed")
    identity = {"name": "test", "actions": ["Admin", "Read", "Write", "List"]}
    identity["credentials"] = [{"accessKey": _KEY_ID, "secretKey": _SECRET}]
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = _free_ports(f"{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc"))
    flags = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": ".",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = [program, "server", *(f"-{name}={value}" for name, value in flags.items())]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, **quiet) as process,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        try:
            filer_url = f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}"
            server = Seaweed(process, f"http://127.0.0.1:{ports['s3.port']}", filer_url)
            server.use(monkeypatch)
            eventually(
                lambda: httpx.post(f"{filer_url}/").is_success, ignoring=httpx.TransportError
            )
            eventually(lambda: server.bucket().put("ready", b"."), ignoring=(BaseError, OSError))
            yield server
        finally:
            process.kill()


def _free_ports(names):
    with ExitStack() as held:
        listeners = {name: held.enter_context(create_server(("127.0.0.1", 0))) for name in names}
        return {name: listener.getsockname()[1] for name, listener in listeners.items()}
