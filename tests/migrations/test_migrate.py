import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from sqlalchemy import Engine, event, inspect, text
from sqlalchemy.exc import IntegrityError

import lowtide_migrations
from lowtide.contract.jobs import JobRequest
from lowtide.store.database import Database
from lowtide.store.errors import BadSetting
from lowtide.store.tables import LabelRow, Table
from lowtide_migrations import migrate
from tests.store.fixtures import embedded_only, upload
from tests.store.steps import count, jobs_of

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["lowtide_migrations", __name__])


@pytest.fixture
def database(settings):
    with closing(Database(settings)) as database:
        yield database


def execute(database, statement):
    with database.transaction() as tx:
        tx.execute(text(statement))


def schema(connection):
    """With what alembic does not compare: keys, defaults and the conditions of indexes."""
    seen = inspect(connection)
    parts = (seen.get_pk_constraint, seen.get_foreign_keys, seen.get_unique_constraints)

    def index(found):
        conditions = found.get("dialect_options", {}).values()
        return found["name"], found["column_names"], found["unique"], list(map(str, conditions))

    return {
        table: (
            [str(part(table)) for part in parts],
            {column["name"]: column["default"] for column in seen.get_columns(table)},
            list(map(index, seen.get_indexes(table))),
        )
        for table in Table.metadata.tables
    }


def test_the_migrations_build_the_schema_of_the_tables(database):
    migrate(database)
    with database.changing_schema() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []
        migrated = schema(connection)
        Table.metadata.drop_all(connection)
        Table.metadata.create_all(connection)
        assert migrated == schema(connection)


def test_a_database_of_a_later_release_or_of_another_program_is_refused(database):
    execute(database, "CREATE TABLE jobs (salary INTEGER)")
    with pytest.raises(BadSetting, match=r"table jobs that lowtide did not make\. Set LOWTIDE_"):
        migrate(database)
    execute(database, "CREATE TABLE alembic_version (version_num VARCHAR(32))")
    for revision in ("9999", "ae1027a6acf"):
        execute(database, f"INSERT INTO alembic_version VALUES ('{revision}')")
        with pytest.raises(BadSetting, match=r"revision 9999.*Upgrade lowtide"):
            migrate(database)


@embedded_only
def test_a_table_that_sqlite_rebuilds_keeps_the_rows_that_point_at_it(backends):
    jobs_of(backends).submit(JobRequest(graph_id=upload(backends), labels={"team": "vision"}))
    with backends.database.changing_schema() as connection:
        operations = Operations(MigrationContext.configure(connection))
        with operations.batch_alter_table("jobs") as jobs:
            jobs.alter_column("graph_name", nullable=True)
    assert count(backends, LabelRow) == 1
    with pytest.raises(IntegrityError, match="FOREIGN KEY"):
        execute(backends.database, "UPDATE jobs SET result_id = 'none'")


def migrate_together(settings, barrier):
    database = Database(settings)
    barrier.wait(120)
    migrate(database)


def die_halfway(settings):
    @event.listens_for(Engine, "after_cursor_execute", named=True)
    def die(statement, **_):
        if "CREATE TABLE uploads" in statement:
            os.kill(os.getpid(), signal.SIGKILL)

    migrate(Database(settings))


def exit_statuses(copies, target, *arguments):
    processes = [PROCESSES.Process(target=target, args=arguments) for _ in range(copies)]
    for process in processes:
        process.start()
    return [process.join(120) or process.exitcode for process in processes]


@pytest.mark.slow
def test_a_killed_migration_leaves_nothing_and_several_may_then_run_at_once(settings, database):
    assert exit_statuses(1, die_halfway, settings) == [-signal.SIGKILL]
    with database.transaction() as tx:
        assert inspect(tx.connection()).get_table_names() == []
    assert exit_statuses(3, migrate_together, settings, PROCESSES.Barrier(3)) == [0, 0, 0]


@pytest.mark.slow
def test_a_drafted_migration_brings_the_schema_up_to_changed_tables(tmp_path):
    shutil.copytree(Path(lowtide_migrations.__file__).parent, tmp_path / "lowtide_migrations")
    script = """if True:
        from sqlalchemy import Column
        from lowtide.store.tables.base import Table, UtcTime
        from lowtide_migrations.drafting import draft

        Table.metadata.tables["jobs"].append_column(Column("due_at", UtcTime))
        draft("Add a deadline")
        draft("Change nothing")
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    *_, adding, idle = map(Path.read_text, sorted(tmp_path.glob("*/versions/*.py")))
    assert "sa.Column('due_at', sa.DateTime(timezone=True)" in adding
    assert "op." not in idle
