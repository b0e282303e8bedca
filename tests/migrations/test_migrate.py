import os
import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.command import upgrade
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from lowtide.store.backends import open_backends
from lowtide.store.errors import BadSetting
from lowtide.store.queue.claims import Claims
from lowtide.store.tables import Table
from lowtide_migrations import migrate
from tests.service.running import environment


def test_the_migrations_build_the_schema_of_the_models(backends):
    with backends.database.transaction() as session:
        context = MigrationContext.configure(session.connection())
        assert compare_metadata(context, Table.metadata) == []


def test_a_job_queued_under_the_first_schema_is_still_claimed(settings):
    config = Config()
    config.set_main_option("script_location", "lowtide_migrations:.")
    queued = text("""
        INSERT INTO jobs (id, tenant, type, status, graph_id, graph_name, options, cached,
                          attempt, crashes, created_at)
        VALUES ('old', 'default', 'optimize', 'queued', 'g', 'g', '{"seed": 7}', false,
                0, 0, '2026-01-01 00:00:00')""")
    with open_backends(settings) as backends:
        with backends.database.transaction() as session:
            config.attributes["connection"] = session.connection()
            upgrade(config, "0001")
            session.execute(queued)
        migrate(backends.database)
        claim = Claims(backends).claim_next()
    assert (claim.job_id, claim.request.options.seed) == ("old", 7)


def test_a_database_from_a_later_release_is_refused(backends):
    with backends.database.transaction() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(BadSetting, match="9999"):
        migrate(backends.database)


@pytest.mark.slow
def test_two_processes_can_migrate_at_once(settings):
    command = [sys.executable, "-m", "lowtide", "migrate"]
    racers = [subprocess.Popen(command, env=environment(settings)) for _ in range(2)]
    assert [racer.wait(120) for racer in racers] == [os.EX_OK, os.EX_OK]
