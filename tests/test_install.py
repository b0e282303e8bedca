"""A built wheel works away from the checkout: nothing that it needs was left out of it."""

import json
import os
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.pipeline.graphs import BUFFERS, BUFFERS_PEAK, arena, saved

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The bin folder of a new environment, which holds the wheel and borrows the dependencies."""
    root = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", root]
    subprocess.run(build, cwd=CHECKOUT, check=True)
    venv.create(root / "env", symlinks=True)
    python = root / "env/bin/python"
    install = ["install", "--no-deps", "--no-index", *root.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    # A folder that a .pth file names has its own .pth files ignored, the editable install's too.
    [packages] = root.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return python.parent


@pytest.fixture
def away(tmp_path):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("LOWTIDE_", "PYTHONPATH"))}
    return {"cwd": tmp_path, "env": kept | {"LOWTIDE_DATA_DIR": str(tmp_path / "data")}}


def test_the_checkout_is_out_of_reach(programs, away):
    script = "import lowtide, lowtide_workers as w, lowtide_migrations as m; print(lowtide, w, m)"
    homes = subprocess.check_output([programs / "python", "-c", script], text=True, **away)
    assert homes.count(str(programs.parent)) == 3


def test_optimize(programs, away, tmp_path):
    command = [programs / "lowtide", "optimize", saved(tmp_path, BUFFERS), "-o", "out"]
    subprocess.run(command, check=True, **away)
    assert arena(json.loads((tmp_path / "out/plan.json").read_text())) == BUFFERS_PEAK


def test_serve(programs, away):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with (
        subprocess.Popen([programs / "lowtide", "serve", "--port", str(port)], **away) as service,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=180, trust_env=False) as api,
    ):
        try:
            wait_until_ready(api, service)
            page_files = (CHECKOUT / "app/lowtide/api/web").glob("[!.]*")
            for path in ("/", "/docs", *(f"/web/{file.name}" for file in page_files)):
                assert api.get(path).is_success, path
            files = {"graph": ("buffers.csv", BUFFERS.encode())}
            job = api.post("/v1/optimize", files=files, headers={"Prefer": "wait=60"}).json()
            assert job["status"] == "succeeded", job
            assert arena(api.get(job["artifacts"]["plan.json"]).json()) == BUFFERS_PEAK
        finally:
            service.terminate()


def wait_until_ready(api, service):
    deadline = time.monotonic() + 120
    while service.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if api.get("/health/ready").is_success:
                return
        time.sleep(0.1)
    pytest.fail("The service did not come up.")
