"""Behind PgBouncer in transaction mode, where clients take turns on the server's connections."""

from contextlib import closing
from types import SimpleNamespace

import psycopg
import pytest
from sqlalchemy import text

from lowtide.contract.jobs import JobRequest
from lowtide.store.backends import open_backends
from lowtide.store.database import Database
from lowtide.store.errors import Unavailable
from lowtide.store.keys import Keys
from lowtide.store.settings import Settings
from lowtide_migrations import migrate
from tests.store.fixtures import upload
from tests.store.servers import eventually, new_database, start_pgbouncer, start_postgres
from tests.store.steps import finish, jobs_of, raced

pytestmark = pytest.mark.slow

TIMEOUTS = """SELECT current_setting('idle_in_transaction_session_timeout'),
                     current_setting('statement_timeout')"""
LEFT_BEHIND = """SELECT (SELECT count(*) FROM pg_prepared_statements),
                        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"""


@pytest.fixture(scope="module")
def site():
    with start_postgres() as postgres, start_pgbouncer(postgres, pool_size=2) as pooler:
        yield SimpleNamespace(postgres=postgres, pooler=pooler)


@pytest.fixture
def settings(site, tmp_path):
    url = new_database(site.postgres).replace(site.postgres.url, site.pooler.url)
    return Settings(data_dir=tmp_path, database_url=url)


def assert_others_find_nothing_left(url):
    """Two transactions at once hold both of the pool's connections."""
    with psycopg.connect(url) as one, psycopg.connect(url) as two:
        for client in (one, two):
            assert client.execute(TIMEOUTS).fetchone() == ("0", "0")
            assert client.execute(LEFT_BEHIND).fetchone() == (0, 0)


def test_each_transaction_has_the_timeouts_and_no_other_client_does(settings):
    with closing(Database(settings)) as database, psycopg.connect(settings.database_url) as other:
        for _ in range(2):
            for scope, expected in [
                (database.transaction(), ("4s", "5s")),
                (database.long_transaction(), ("1min", "0")),
                (database.connection(atomic=True), ("4s", "5s")),
                (database.connection(atomic=False), ("4s", "5s")),
            ]:
                with scope as ours:
                    assert ours.execute(text(TIMEOUTS)).one() == expected
            other.execute("SELECT 1")  # It takes that connection, so ours move to the second.
    assert_others_find_nothing_left(settings.database_url)


def test_migrations_race_and_jobs_run_and_are_cached(settings, tmp_path):
    (file := tmp_path / "plan.csv").write_text("id")
    with open_backends(settings) as backends:
        [revision] = set(raced(lambda _: migrate(backends.database), 3))
        assert isinstance(revision, str)
        keys, work = Keys(backends.database), JobRequest(graph_id=upload(backends))
        key, jobs = keys.create("default"), jobs_of(backends)
        finish(backends, work, file)

        def hit_often(number):
            """More often than psycopg runs a statement before it would prepare it."""
            tickets = (f"'{number}'; %s \\ {repeat}" for repeat in range(7))
            return all(keys.holder(key) and jobs.submit(work, name).cached for name in tickets)

        assert raced(hit_often, 3) == [True] * 3
    assert_others_find_nothing_left(settings.database_url)


def test_a_server_that_is_frozen_behind_the_pooler_keeps_only_one_caller_waiting(
    site, settings, monkeypatch
):
    monkeypatch.setattr("lowtide.store.database.postgres.REPLY_SECONDS", 1)
    monkeypatch.setattr("lowtide.store.database.postgres._Connection.reply_seconds", 0.6)
    with closing(Database(settings)) as database:
        eventually(lambda: database.check() is None, ignoring=Unavailable)
        with site.postgres.frozen():
            with pytest.raises(Unavailable):
                database.check()
            with psycopg.connect(settings.database_url):  # The pooler itself still answers.
                pass
            with pytest.raises(Unavailable, match="stopped answering"):
                database.check()
        eventually(lambda: database.check() is None, ignoring=Unavailable)
