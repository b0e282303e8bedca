"""The API against its own OpenAPI document, with generated and with awkward requests.

No worker and no webhook sender runs, and no name is resolved: a generated URL is only stored.
LOWTIDE_FUZZ and LOWTIDE_FUZZ_SEED act as in test_readers.py.
"""

import json
import random
import socket
import threading
from itertools import count, product
from urllib.parse import quote

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode, checks

from lowtide.api.server import address, listen, run_server
from lowtide.contract.errors import BadInput
from lowtide.store.backends import open_backends
from lowtide.store.keys import Keys
from lowtide.store.queue.claims import Claims
from lowtide_migrations import migrate
from tests.fuzz import seeds
from tests.fuzz.mutations import LENGTH, SEED, damaged_json
from tests.store.fixtures import INSPECTION, fresh_settings  # noqa: F401

# Postgres refuses all that SQLite does and more, so only a long run takes both.
SET_UPS = ["postgres-redis", "embedded"] if LENGTH > 1 else ["postgres-redis"]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("fresh_settings", SET_UPS, indirect=True, scope="module"),
]

EXAMPLES = int(6 * LENGTH)
CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
AWKWARD = [
    *("", "\0", "a=\0", "a\0=b", "\ud800", "é" * 300, "%", "²", "nan", "-1", "1e999"),
    *(str(2**31), str(2**63), "9" * 18, "9" * 5000, "wait=" + "9" * 400),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "0000-00-00"),
]
GRAPH = b"a graph"


class Api:
    def __init__(self, backends, url):
        self.backends, self.url, self.numbers = backends, url, count()
        self.http = requests.Session()
        self.http.trust_env = False
        self.key = {"Authorization": f"Bearer {Keys(backends.database).create('t', operator=True)}"}
        self.schema = schemathesis.openapi.from_dict(self.send("GET", "/openapi.json").json())
        self.operations = [result.ok() for result in self.schema.get_all_operations()]

    def send(self, method, path, headers=None, **more):
        headers = self.key | (headers or {})
        return self.http.request(method, self.url + path, headers=headers, timeout=60, **more)

    def made(self, path, **more):
        return self.send("POST", path, **more).json()["id"]

    def real_path(self, operation, number):
        """The parameters of something new, so that a request gets past 404 and may delete it."""
        if not operation.path_parameters:
            return {}
        collection = operation.path.split("/")[2]
        if collection == "jobs":
            found = self.job(("succeeded", "failed", "queued")[number % 3])
        elif collection == "sessions":
            found = self.made("/v1/sessions")
        else:
            found = self.made(f"/v1/{collection}", files={"file": f"{next(self.numbers)}"})
        return {p.name: {"id": found, "name": "a.csv"}[p.name] for p in operation.path_parameters}

    def job(self, status):
        work = {"type": "inspect", "graph_id": self.graph, "options": {"seed": next(self.numbers)}}
        made, claims = self.made("/v1/jobs", json=work), Claims(self.backends)
        while status != "queued" and (claim := claims.claim_next()):
            if status == "succeeded" and claim.job_id == made:
                claims.succeed(claim, INSPECTION, self.artifacts)
            else:
                claims.fail(claim, BadInput("It is no graph.").problem())
        return made


@pytest.fixture(scope="module")
def api(fresh_settings, tmp_path_factory):  # noqa: F811
    stop, idle, listener = threading.Event(), threading.Event(), listen("127.0.0.1", 0)
    idle.set()  # No reply then waits for a job.
    with fresh_settings() as given_settings, open_backends(given_settings) as backends:
        migrate(backends.database)
        server = threading.Thread(target=lambda: run_server(backends, listener, stop, idle=idle))
        api_url = address(listener)
        server.start()
        try:
            api = Api(backends, api_url)
            api.graph = api.made("/v1/graphs", files={"graph": GRAPH})
            api.artifacts = [tmp_path_factory.mktemp("artifacts") / "a.csv"]
            api.artifacts[0].write_bytes(seeds.BUFFER_LISTS[0])
            with api.http:
                yield api
        finally:
            stop.set()
            server.join()


@pytest.fixture(autouse=True)
def no_names(monkeypatch):
    asked, resolve = [], socket.getaddrinfo

    def only_our_servers(host, *more, **named):
        if host == "127.0.0.1":
            return resolve(host, *more, **named)
        asked.append(host)
        raise socket.gaierror(socket.EAI_NONAME, "This test resolves no name.")

    monkeypatch.setattr(socket, "getaddrinfo", only_our_servers)
    yield
    assert not asked


def statuses_of_generated_requests(api, operation):
    statuses = []

    @seed(f"{SEED}/{operation.label}")
    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(mode) for mode in GenerationMode]))
    def send(case):
        if len(statuses) % 4 < 3:
            case.path_parameters = api.real_path(operation, len(statuses))
            if isinstance(case.body, dict) and "graph_id" in case.body:
                case.body["graph_id"] = api.graph
        response = case.call(api.url, api.http, api.key, allow_redirects=False, timeout=60)
        case.validate_response(response, checks=CHECKS)
        statuses.append(response.status_code)

    send()
    return statuses


def test_generated_requests_get_documented_replies(api):
    statuses = {each.label: statuses_of_generated_requests(api, each) for each in api.operations}
    assert not [label for label, seen in statuses.items() if set(seen) <= {401, 403, 404}]


def valid_body(api, operation):
    envelope = {"labels": {"team": "a"}, "webhook": "https://receiver.invalid/hook"}
    options = json.loads(seeds.OPTIONS)
    return {
        "submit_job": {"graph_id": api.graph, "inputs_id": None, "options": options, **envelope},
        "optimize": {"options": options, **envelope},
        "create_session": {"seed": 1, "opset": 21},
        "evaluate_in_session": json.loads(seeds.STEPS) | {"inputs_id": None},
        "export_session": {"outputs": ["y"]},
        "optimize_session": {"outputs": ["y"], "options": options},
    }.get(operation.definition.raw["operationId"])


def check(api, operation, path, body, **more):
    if operation.path == "/v1/optimize":
        fields = {n: v if isinstance(v, str) else json.dumps(v) for n, v in body.items()}
        texts = {encoded(name): (None, encoded(text)) for name, text in fields.items()}
        more["files"] = {"graph": GRAPH} | {quote(name): part for name, part in texts.items()}
    elif body is not None:
        more["data"] = json.dumps(body)
        more["headers"] = {"Content-Type": "application/json"} | more.get("headers", {})
    place = operation.path.format(**{name: quote(encoded(text)) for name, text in path.items()})
    response = api.send(operation.method, place, allow_redirects=False, **more)
    operation.Case(path_parameters=dict.fromkeys(path, "x")).validate_response(response, CHECKS)
    return response.status_code


def encoded(text):
    return text.encode(errors="surrogatepass")


def test_awkward_text_in_any_parameter_gets_a_documented_reply(api):
    """What JSON Schema calls a string or an integer is more than a database's column holds."""
    headers_tried = set()
    for operation in api.operations:
        path, body = api.real_path(operation, 0), valid_body(api, operation)
        headers = sorted({each.name for each in operation.headers} - headers_tried)
        headers_tried.update(headers)
        for name, text in product(path, ["\0", "\ud800"]):
            check(api, operation, path | {name: text}, body)
        for parameter, text in product(operation.query, AWKWARD):
            check(api, operation, path, body, params={parameter.name: encoded(text)})
        for name, text in product(headers, [text for text in AWKWARD if "\0" not in text]):
            check(api, operation, path, body, headers={name: encoded(text)})


def test_damaged_bodies_get_documented_replies(api):
    for operation in api.operations:
        if (body := valid_body(api, operation)) is None:
            continue
        assert check(api, operation, api.real_path(operation, 0), body) < 300
        for case in range(3 * EXAMPLES):
            text = damaged_json(json.dumps(body).encode(), random.Random(f"{SEED}/{case}"), 0)
            check(api, operation, api.real_path(operation, 0), json.loads(text))
    assert api.send("GET", "/v1/jobs", params={"limit": 1000}).status_code == 200
