"""The compose file's and the image's own commands, as processes on free ports."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
import pytest

from lowtide.store.database import Database
from lowtide.store.keys import Keys
from lowtide.store.settings import Settings
from tests.api.keyed import bearer
from tests.api.serving import scrape
from tests.service.running import BUFFERS, WAIT, environment
from tests.store.servers import eventually, free_port, postgres_server

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "operations.md").read_text()
LOWTIDE = [sys.executable, "-m", "lowtide"]


def program(name):
    if not (path := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    return path


@pytest.fixture(scope="module")
def services():
    command = [program("docker-compose"), "config", "--format", "json"]
    variables = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, check=True)
    return json.loads(done.stdout)["services"]


@contextmanager
def running(command, **keywords):
    with subprocess.Popen(command, text=True, **keywords) as process:
        try:
            yield process
        finally:
            process.terminate()


def succeeds(command):
    return subprocess.run(command, capture_output=True, timeout=60).returncode == 0


def test_it_ships_no_secret_and_publishes_only_the_api(services):
    given = [f"{n}={v}" for s in services.values() for n, v in s.get("environment", {}).items()]
    assert not [text for text in given if re.search("(?i)password|secret|key|:[^/]*@", text)]
    ports = [(name, p["host_ip"]) for name, s in services.items() for p in s.get("ports", [])]
    assert ports == [("api", "127.0.0.1")]


def test_its_services_run_a_job_with_the_first_key(services, tmp_path):
    with ExitStack() as stack:
        api_port, redis_port = str(free_port()), str(free_port())
        database_url = stack.enter_context(postgres_server())()
        places = {
            "postgresql://lowtide@postgres:5432/lowtide": database_url,
            "redis:6379": f"127.0.0.1:{redis_port}",
            "/var/lib/lowtide": str(tmp_path),
            "8000": api_port,
        }

        def here(text):
            return re.sub("|".join(places), lambda found: places[found[0]], text)

        def launch(name, *words):
            """With `words`, as `docker compose exec` does, whose output is not logged."""
            variables = environment(Settings(data_dir=tmp_path / name))
            variables |= {n: here(value) for n, value in services[name]["environment"].items()}
            log = stack.enter_context((tmp_path / f"{name}.log").open("a"))
            command = [*LOWTIDE, *(words or map(here, services[name]["command"]))]
            keywords = {"env": variables, "stdout": subprocess.PIPE, "stderr": log}
            return stack.enter_context(running(command, **keywords))

        redis, *flags = services["redis"]["command"]
        redis_command = [program(redis), *flags, "--bind", "127.0.0.1", "--port", redis_port]
        stack.enter_context(running(redis_command, cwd=tmp_path, stdout=subprocess.DEVNULL))
        _, redis_cli, *ping = services["redis"]["healthcheck"]["test"]
        eventually(lambda: succeeds([redis_cli, "-p", redis_port, *ping]))

        racers = [launch("migrate") for _ in range(2)]
        assert "lt_" not in "".join(racer.communicate()[0] for racer in racers)
        assert [racer.returncode for racer in racers] == [0, 0]

        server, _ = launch("api"), launch("worker")
        assert "serving" in server.stdout.readline()
        advice = server.stdout.readline().partition("Make one: lowtide ")[2]
        assert f"docker compose exec api lowtide {advice.strip()} " in MANUAL
        _, _, *probe = services["api"]["healthcheck"]["test"]
        eventually(lambda: succeeds([sys.executable, *map(here, probe)]))
        api = stack.enter_context(local_client(api_port))
        assert api.get("/v1/jobs").status_code == 401
        key = launch("api", *advice.split()).communicate()[0].strip()
        api.headers.update(bearer(key))
        job = optimize(api, BUFFERS, key)
        assert b"offset" in api.get(job["artifacts"]["plan.csv"]).content
        eventually(lambda: scrape(api).get(("stage_seconds_count", "pack")) == 1, 60)

        with closing(Database(Settings(database_url=database_url))) as database:
            stranger = Keys(database).create("stranger")
        renamed = BUFFERS.replace(b"\na,", b"\nz,")
        results = [optimize(api, renamed, sender)["result"] for sender in (key, stranger)]
        assert [result["plan_reused"] for result in results] == [True, False]
        eventually(lambda: scrape(api)["cache_hits_total", "plan"] == 1, 60)
        assert scrape(api)["workers", "cpu"] == 1

    for name in ("api", "worker"):
        text = (tmp_path / f"{name}.log").read_text()
        assert job["id"] in [json.loads(line).get("job_id") for line in text.splitlines()]
        assert key not in text


def test_the_images_default_command_prints_no_key_and_admits_nobody_without_one(tmp_path):
    [words] = re.findall("^CMD (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    command = [*LOWTIDE, *json.loads(words), "--port", "0", "--workers", "0"]
    variables = environment(Settings(data_dir=tmp_path))
    with running(command, env=variables, stdout=subprocess.PIPE) as server:
        greeting = server.stdout.readline()
        with local_client(re.findall(r":(\d+)", greeting)[0]) as api:
            assert api.get("/v1/jobs").status_code == 401
            with closing(Database(Settings(data_dir=tmp_path))) as database:
                key = Keys(database).create("default")
            assert api.get("/v1/jobs", headers=bearer(key)).status_code == 200
        server.terminate()
        assert "lt_" not in greeting + server.stdout.read()


def optimize(api, graph, key):
    form = {"graph": ("buffers.csv", graph)}
    return api.post("/v1/optimize", files=form, headers=WAIT | bearer(key)).json()


def local_client(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False)
