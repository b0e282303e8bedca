"""Bodies are bounded however they are sent, and refused before they have all arrived."""

import asyncio
import threading
from itertools import chain, repeat

import httpx
import pytest

from lowtide.api.app import create_app
from lowtide.store.backends import open_backends
from lowtide.store.settings import Settings
from lowtide_migrations import migrate
from tests.store.fixtures import blob_files

JSON, FORM = "application/json", "multipart/form-data; boundary=b"
PART = b"--b\r\nContent-Disposition: form-data; name="
FILE = PART + b"graph; filename=a\r\n\r\n"
BLOCK = b"x" * (1 << 16)


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    settings = Settings(data_dir=folder, database_url=None, redis_url=None, max_upload_size=1 << 20)
    with open_backends(settings) as backends:
        migrate(backends.database)
        transport = httpx.ASGITransport(create_app(backends, threading.Event()))

        async def send(path, chunks, headers):
            async def body():
                for chunk in chunks:
                    yield chunk

            async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as api:
                return await api.post(path, content=body(), headers=headers)

        yield lambda path, chunks, **headers: asyncio.run(
            send(path, chunks, {name.replace("_", "-"): text for name, text in headers.items()})
        )
        assert not blob_files(settings)


@pytest.mark.parametrize(
    ("path", "kind", "start", "status", "words"),
    [
        ("/v1/jobs", JSON, b'"', 413, "limit of 4.00 MiB"),
        ("/v1/jobs", FORM, FILE, 413, "limit of 4.00 MiB"),
        ("/v1/sessions", JSON, b'"', 413, "limit of 4.00 MiB"),
        ("/v1/sessions/a/evaluate", JSON, b'"', 413, "/v1/tensors"),
        ("/v1/graphs", FORM, FILE, 413, "LOWTIDE_MAX_UPLOAD_SIZE"),
        ("/v1/graphs", FORM, FILE + b"a\r\n--b--\r\n", 413, "LOWTIDE_MAX_UPLOAD_SIZE"),
        ("/v1/optimize", FORM, PART + b"options\r\n\r\n", 422, "limit of 1.00 MiB"),
        ("/v1/optimize", FORM, PART, 422, "header size"),
        ("/v1/optimize", FORM, b"--b\r\n" + b"a: b\r\n" * 9, 422, "header count"),
    ],
)
def test_a_long_chunked_body_is_cut_off(post, path, kind, start, status, words):
    rest = repeat(BLOCK, 100)
    reply = post(path, chain([start], rest), content_type=kind)
    assert (reply.status_code, reply.json()["status"]) == (status, status)
    assert words in reply.json()["detail"]
    assert next(rest, None), "The whole body was read."


@pytest.mark.parametrize(("path", "kind"), [("/v1/jobs", JSON), ("/v1/optimize", FORM)])
def test_a_stated_length_is_refused_unread(post, path, kind):
    chunks = iter([b"unread"])
    assert post(path, chunks, content_type=kind, content_length=str(1 << 40)).status_code == 413
    assert list(chunks) == [b"unread"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"[" * 65 + b"]" * 65, "limit of 64 levels"),
        (b"[" * 100_000, "limit of 64 levels"),
        (b"[" * 64 + b"]" * 64, "one JSON object"),
        (rb'{"labels": {"\ud800": ""}}', "surrogate"),
        (b'{"graph_id": "\xff"}', "utf-8"),
        (b"9" * 5000, "digits"),
    ],
    ids=range(6),
)
def test_json_that_nothing_could_carry_is_bad_input(post, body, words):
    reply = post("/v1/jobs", [body], content_type=JSON)
    assert reply.status_code == 422
    assert words in reply.json()["detail"]
