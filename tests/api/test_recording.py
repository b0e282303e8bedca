import json
import logging
import re

import pytest

from lowtide.store.jobs import Jobs
from lowtide.store.keys import Keys
from lowtide.store.monitoring.logs import JsonFormatter
from tests.api.keyed import bearer, embedded_api
from tests.api.serving import GRAPH, assert_problem
from tests.store.servers import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with embedded_api(tmp_path_factory.mktemp("data")) as (backends, api):
        api.headers.update(bearer(key := Keys(backends.database).create("ada")))
        yield api, key


@pytest.fixture
def lines_about(caplog):
    caplog.set_level(logging.INFO, "lowtide")
    caplog.handler.setFormatter(JsonFormatter())

    def lines(reply):
        logged = map(json.loads, caplog.text.splitlines())
        return [line for line in logged if line.get("request_id") == reply.headers["x-request-id"]]

    return lambda reply: eventually(lambda: lines(reply), 60)


def test_a_submit_is_logged_with_the_callers_id_and_the_jobs(service, lines_about):
    reply = service[0].post("/v1/optimize", files=GRAPH, headers={"x-request-id": "trace-7"})
    [line] = lines_about(reply)
    wanted = {"request_id": "trace-7", "job_id": reply.json()["id"], "tenant": "ada", "status": 202}
    assert wanted.items() <= line.items()


@pytest.mark.parametrize("given", [b"", b"a b", b'"}', b"\xff", b"x" * 129])
def test_an_id_that_is_unfit_to_repeat_is_replaced(service, given):
    reply = service[0].get("/health/live", headers={"x-request-id": given})
    assert re.fullmatch("[0-9a-f]{32}", reply.headers["x-request-id"])


def test_a_key_in_the_wrong_place_is_not_repeated(service, lines_about):
    api, key = service
    reply = api.get(f"/v1/jobs/{key}?key={key}", headers={"x-request-id": key})
    assert key[3:] not in f"{reply.text} {reply.headers} {lines_about(reply)}"


def test_a_fault_is_a_problem_that_leads_to_its_traceback(service, lines_about, monkeypatch):
    def page(*_):
        raise RuntimeError("postgresql://ada:hunter2@db/jobs")

    monkeypatch.setattr(Jobs, "page", page)
    reply = service[0].get("/v1/jobs")
    assert_problem(reply, 500, reply.headers["x-request-id"])
    assert "RuntimeError: postgresql://ada:***@db/jobs" in lines_about(reply)[0]["traceback"]
