"""Many replies that wait at once, with the test itself as the worker."""

import json
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest
from sqlalchemy import delete, event
from sqlalchemy.engine import Engine

from lowtide.api.watcher import Watch
from lowtide.client import Client, ServiceError
from lowtide.contract.progress import Progress
from lowtide.store.errors import Unavailable
from lowtide.store.jobs import Jobs
from lowtide.store.jobs.marks import Marks
from lowtide.store.keys import Keys
from lowtide.store.queue.claims import Claims
from lowtide.store.tables import JobRow
from tests.api.keyed import bearer, embedded_api
from tests.api.serving import assert_problem, serving
from tests.store.fixtures import INSPECTION
from tests.store.servers import eventually

pytestmark = pytest.mark.slow

WAIT = {"prefer": "wait=600"}

_NUMBERS = count()


def submit(api, **headers):
    return api.post("/v1/optimize", files={"graph": b"%d" % next(_NUMBERS)}, headers=headers)


def queued(api, **headers):
    return submit(api, **headers).headers["location"]


@contextmanager
def stream(api, url, **headers):
    """Its events after the first, each as a status or a stage."""
    with api.stream("GET", f"{url}/events", headers=headers) as reply:
        lines = reply.raise_for_status().iter_lines()
        events = (json.loads(line[5:]) for line in lines if line.startswith("data:"))
        words = (event.get("status") or event["stage"] for event in events)
        assert next(words) == "queued"
        yield words


def spy(monkeypatch, owner, name):
    """The arguments of each call from now on."""
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or real(*given))
    return calls


@pytest.fixture
def wait(monkeypatch):
    """Starts a request that waits, and returns its future once it does."""
    follows = spy(monkeypatch, Watch, "follow")
    with ThreadPoolExecutor(8) as clients:

        def start(api, url, **headers):
            before = len(follows)
            reply = clients.submit(api.get, url, headers=WAIT | headers)
            eventually(lambda: len(follows) > before)
            return reply

        yield start


def test_a_change_is_read_once_for_all_who_wait(backends, wait, monkeypatch, tmp_path):
    (file := tmp_path / "plan.csv").write_text("id")
    with serving(backends) as api, ExitStack() as stack:
        url, claims = queued(api), Claims(backends)
        streams = [stack.enter_context(stream(api, url)) for _ in range(8)]
        waits = {host: wait(api, url, host=host) for host in ("localhost", "127.0.0.1")}
        reads = spy(monkeypatch, Jobs, "get")

        def all_hear(word):
            assert [next(words) for words in streams] == [word] * len(streams)

        claim = claims.claim_next()
        all_hear("running")
        claims.report(claim, Progress(stage="read"))
        all_hear("read")
        claims.release(claim)
        all_hear("queued")
        claim = claims.claim_next()
        all_hear("running")
        claims.succeed(claim, INSPECTION, [file])
        all_hear("succeeded")
        assert [list(words) for words in streams] == [[]] * len(streams)
        assert len(reads) == 5
        for host, reply in waits.items():
            assert reply.result().json()["artifacts"]["plan.csv"].startswith(f"http://{host}/")


def test_a_quiet_stream_gets_comments_and_an_old_wait_is_still_woken(tmp_path, monkeypatch):
    monkeypatch.setattr("lowtide.api.watcher._HEARTBEAT_SECONDS", 0)
    monkeypatch.setattr("lowtide.api.watcher._FRESH_SECONDS", 0)
    with embedded_api(tmp_path) as (_, api):
        url = queued(api)
        with api.stream("GET", f"{url}/events") as reply:
            assert reply.headers["x-accel-buffering"] == "no"
            assert ": ping" in (lines := reply.iter_lines())
            api.post(f"{url}/cancel")
            assert '"status":"canceled"' in "".join(lines)


def test_a_poll_is_two_queries_however_many_wait(tmp_path, monkeypatch):
    with embedded_api(tmp_path) as (backends, api), ExitStack() as stack:
        for tenant in "abcdef":
            key = bearer(Keys(backends.database).create(tenant))
            stack.enter_context(stream(api, queued(api, **key), **key))
        polls, queries = spy(monkeypatch, Marks, "read"), []

        def note(_connection, _cursor, statement, *_):
            queries.append(statement)

        event.listen(Engine, "before_cursor_execute", note)
        stack.callback(event.remove, Engine, "before_cursor_execute", note)
        eventually(lambda: len(polls) > 5)
        selects = [query for query in queries if query.startswith("SELECT")]
        assert len(selects) <= 2 * (len(polls) + 1)


def test_a_lapsed_key_or_a_deleted_job_ends_only_its_own_waits(backends, wait):
    with serving(backends) as api:
        keys, url, doomed = Keys(backends.database), queued(api), queued(api)
        keyless = wait(api, url)
        kept, lost = keys.create("default"), keys.create("default")
        assert_problem(keyless.result(), 401, "asks for an API key")

        api.headers.update(bearer(kept))
        staying, revoked, deleted = (
            wait(api, url),
            wait(api, url, **bearer(lost)),
            wait(api, doomed),
        )
        keys.revoke(lost)
        assert_problem(revoked.result(), 401, "revoked")
        with backends.database.transaction() as tx:
            tx.execute(delete(JobRow).filter_by(id=doomed.rpartition("/")[2]))
        assert_problem(deleted.result(), 404, "no job")
        api.post(f"{url}/cancel")
        assert staying.result().json()["status"] == "canceled"


def test_an_outage_ends_the_waits_and_later_ones_are_served(tmp_path, wait, monkeypatch):
    def fail(*_):
        raise Unavailable("The database is unavailable.")

    with embedded_api(tmp_path) as (_, api):
        url = queued(api)
        with stream(api, url) as words, monkeypatch.context() as outage:
            reply = wait(api, url)
            outage.setattr(Marks, "read", fail)
            assert_problem(reply.result(), 503, "database")
            assert list(words) == []
            assert submit(api, **WAIT).status_code == 202
        with stream(api, url) as words:
            api.post(f"{url}/cancel")
            assert list(words) == ["canceled"]


def test_a_tenant_at_its_limit_is_refused_until_a_waiter_hangs_up(tmp_path, monkeypatch):
    with embedded_api(tmp_path, max_waiters=2) as (backends, api):
        other = bearer(Keys(backends.database).create("other"))
        api.headers.update(bearer(key := Keys(backends.database).create("ada")))
        url, ended, follows = queued(api), queued(api), spy(monkeypatch, Watch, "follow")
        api.post(f"{ended}/cancel")
        head = f"GET {url[url.index('/v1') :]} HTTP/1.1\r\nHost: x\r\nPrefer: wait=600\r\n"
        with stream(api, url), socket.create_connection(("127.0.0.1", api.base_url.port)) as held:
            held.sendall(f"{head}Authorization: Bearer {key}\r\n\r\n".encode())
            eventually(lambda: len(follows) == 2)
            for refused in (api.get(url, headers=WAIT), api.get(f"{url}/events")):
                assert_problem(refused, 429, "LOWTIDE_MAX_WAITERS")
                assert refused.headers["retry-after"]
            assert submit(api, **WAIT).status_code == 202
            for served in (url, f"{ended}/events"):
                assert api.get(served).status_code == 200
            with stream(api, queued(api, **other), **other):
                held.close()
                eventually(lambda: api.get(url, headers={"prefer": "wait=0.01"}).is_success)
        with stream(api, url):
            eventually(lambda: api.get(url, headers={"prefer": "wait=0.01"}).is_success)


def test_waiters_leave_half_of_the_open_files_free(tmp_path, monkeypatch):
    with embedded_api(tmp_path) as (_, api), stream(api, url := queued(api)):
        monkeypatch.setattr(resource, "getrlimit", lambda _: (2, 2))
        assert_problem(api.get(url, headers=WAIT), 503, "ulimit -n")
        assert api.get(url).is_success


def test_a_client_that_may_not_wait_reads_the_job_as_often_as_it_is_told(tmp_path, monkeypatch):
    pauses = []
    with (
        embedded_api(tmp_path, max_waiters=1) as (_, api),
        stream(api, queued(api)),
        Client(str(api.base_url)) as client,
    ):
        url = queued(api)
        monkeypatch.setattr(
            "lowtide.client.events.sleep",
            lambda seconds: pauses.append(seconds) or api.post(f"{url}/cancel"),
        )
        with pytest.raises(ServiceError, match="was canceled"):
            client.wait(url.rpartition("/")[2])
    assert pauses == [1]
