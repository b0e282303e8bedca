"""What each release stored in a data folder, and what its API then answered.

A folder here is never changed once its release is out. `python -m tests.releases.snapshots` writes
the folder of the present version, from a real service.
"""

import hashlib
import io
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from lowtide.contract.version import VERSION
from lowtide.store.backends import open_backends
from lowtide.store.keys import Keys
from lowtide.store.webhooks.signing import Signer
from lowtide_migrations import migrate
from tests.api.keyed import bearer
from tests.api.serving import serving
from tests.onnx_models import Sketch
from tests.pipeline.doubling import doubling_model
from tests.service.running import BUFFERS, WAIT, embedded, serve
from tests.store.servers import eventually
from tests.store.webhooks.receiver import receiver

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/database.sql"))
KEY = "lt_" + "0" * 64
FOR_DECADES = {"retention_seconds": 1e9, "session_seconds": 1e9}
_WHOLE_PROCESS = '{"memory": "process", "dims": {"n": "1..4"}, "portable": true}'
STEPS = [
    {"op": "variable", "name": "x", "value": {"data": [[-1.0, 2.0]]}},
    {"op": "constant", "name": "w", "value": {"data": [[1.0], [3.0]]}},
    {"op": "Neg", "name": "n", "inputs": ["w"]},
    {"op": "MatMul", "name": "y", "inputs": ["x", "n"]},
]


def restore(release, folder):
    """Returns the settings of a service on that release's data."""
    shutil.copytree(HERE / release / "blobs", folder / "blobs")
    with closing(sqlite3.connect(folder / "lowtide.db")) as database:
        database.executescript((HERE / release / "database.sql").read_text())
    return embedded(folder, **FOR_DECADES)


def recorded_replies(release):
    return json.loads((HERE / release / "replies.json").read_text())


def read(api, path):
    """A reply without the service's address: JSON, the events' names, or a file's hash."""
    reply = api.get(path).raise_for_status()
    if "/artifacts/" in path:
        return hashlib.sha256(reply.content).hexdigest()
    if path.endswith("/events"):
        return [line for line in reply.iter_lines() if line.startswith(("event:", "id:"))]
    return json.loads(reply.text.replace(str(api.base_url), ""))


def record(folder):
    with TemporaryDirectory() as data, receiver() as hooks:
        settings = embedded(Path(data), webhook_allow="127.0.0.1", **FOR_DECADES)
        with open_backends(settings) as backends:
            migrate(backends.database)
            _make_worthless_secrets(backends.database)
            with serve(settings) as service:
                _use(service, f"{hooks.url}/204")
            # Pages are large, and to the store they are only bytes.
            for page in settings.data_dir.rglob("*.html"):
                page.write_text("<!doctype html>\n")
            with serving(backends) as api:
                api.headers.update(bearer(KEY))
                graph = {"graph": BUFFERS.replace(b"c,", b"z,")}
                api.post("/v1/optimize", files=graph, headers={"idempotency-key": "queued"})
                replies = {path: read(api, path) for path in _paths(api)}
        _save(settings.data_dir, replies, folder)


def _make_worthless_secrets(database):
    with patch("secrets.token_bytes", bytes):
        assert Keys(database).create("vision") == KEY
        Signer(database, "vision").secret()


def _use(service, webhook):
    """A job of each type, kind of result and ending."""
    (api := service.api).headers.update(bearer(KEY) | WAIT)

    def post(path, **body):
        return api.post(f"/v1/{path}", json=body).raise_for_status().json()

    np.savez(sample := io.BytesIO(), x=np.float32([1, 2, 3]))
    inputs_id = api.post("/v1/tensors", files={"x": ("x.npz", sample.getvalue())}).json()["id"]
    model = service.optimize(doubling_model(), '{"target": "arena", "time_limit": 1}')
    post("jobs", type="run", source_job_id=model["id"], inputs_id=inputs_id)
    post("jobs", type="inspect", graph_id=model["graph_id"])
    post("jobs", graph_id=model["graph_id"], options={"budget": "50%", "time_limit": 1})
    post("jobs", graph_id=model["graph_id"], options={"dry_run": True})
    mapped = service.optimize(_weighty_model().SerializeToString(), _WHOLE_PROCESS)
    assert "model.onnx.data" in mapped["artifacts"]
    api.post("/v1/graphs?hold=" + "0" * 32, files={"graph": BUFFERS.replace(b"c,", b"h,")})
    service.optimize(b"no graph")
    packed = service.optimize(BUFFERS)
    hit = post("jobs", graph_id=packed["graph_id"], labels={"team": "a"}, webhook=webhook)
    eventually(lambda: (service.job(hit)["delivery"] or {}).get("status") == "delivered")
    post(f"sessions/{post('sessions')['id']}/evaluate", steps=STEPS, fetch=["y"])


def _weighty_model():
    s = Sketch()
    return s.model(s.Gather(s.weight(1024, 64), s.input("ids", "n", dtype=np.int64)))


def _paths(api):
    yield from ("/v1/jobs", "/v1/jobs?label=team=a", "/v1/graphs", "/v1/tensors")
    yield "/v1/webhooks/secret"
    for session in read(api, "/v1/sessions")["items"]:
        yield f"/v1/sessions/{session['id']}"
    for job in read(api, "/v1/jobs")["items"]:
        yield from job["artifacts"].values()
        if job["finished_at"]:
            yield f"/v1/jobs/{job['id']}/events"


def _save(data, replies, folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(data / "blobs", folder / "blobs")
    with closing(sqlite3.connect(data / "lowtide.db")) as database:
        (folder / "database.sql").write_text("\n".join(database.iterdump()) + "\n")
    lines = (f"{json.dumps(path)}: {json.dumps(reply)}" for path, reply in replies.items())
    (folder / "replies.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(HERE / VERSION)
