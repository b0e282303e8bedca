"""Transactions on SQLite or Postgres, and the few places where the two differ."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from sqlalchemy import (
    JSON,
    URL,
    ColumnElement,
    Connection,
    Double,
    String,
    TableValuedAlias,
    bindparam,
    cast,
    create_engine,
    event,
    exc,
    func,
    literal_column,
    orm,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine import make_url

from lowtide.store.database.postgres import Postgres, patience
from lowtide.store.errors import BadSetting, Unavailable
from lowtide.store.settings import Settings
from lowtide.store.tables import Table

_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "sqlite": "sqlite",
}
_EPOCH_SECONDS = {
    "postgresql": "extract(epoch from clock_timestamp())::float8",
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
}
# InternalError is for a transaction that the server timed out, and for a server that is read-only.
_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
_SCHEMA_LOCK = int.from_bytes(b"lowtide")

Transaction = orm.Session
"""Under this name, a session is always an eager one."""


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.is_sqlite = url.drivername == "sqlite"
        self.variable = "LOWTIDE_DATABASE_URL" if settings.database_url else "LOWTIDE_DATA_DIR"
        self._postgres = None if self.is_sqlite else Postgres(url)
        if self._postgres is None:
            _check_sqlite_version()
            self._engine = create_engine(url, connect_args={"timeout": 30})
            event.listen(self._engine, "connect", _prepare_sqlite)
        else:
            self._engine = self._postgres.engine

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Must be brief: Postgres ends one that sits idle, or whose statement runs, for seconds."""
        with (
            self._reaching(),
            Transaction(self._engine, expire_on_commit=False) as tx,
            tx.begin(),
        ):
            yield tx

    @contextmanager
    def connection(self, *, atomic: bool) -> Iterator[Connection]:
        """For hot paths. Unless `atomic`, a statement may commit itself, in one round trip."""
        postgres = None if atomic else self._postgres
        connect = postgres.autocommit_engine.connect if postgres else self._engine.begin
        with self._reaching(), connect() as connection:
            yield connection

    @contextmanager
    def long_transaction(self) -> Iterator[Transaction]:
        """For work that grows with the tables, such as a migration."""
        with (
            self.transaction() as tx,
            nullcontext() if self.is_sqlite else patience(tx.connection()),
        ):
            yield tx

    @contextmanager
    def changing_schema(self) -> Iterator[Connection]:
        """A long transaction, which only one process at a time can be in."""
        with self.long_transaction() as tx:
            connection = tx.connection()
            if self.is_sqlite:
                # SQLite alters a table by copying it and dropping the old one, which would cascade.
                connection.detach()
                connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
            yield connection

    @property
    def epoch_seconds(self) -> ColumnElement[float]:
        """The database's clock, the only one that all workers agree on."""
        return literal_column(_EPOCH_SECONDS[self._engine.dialect.name], Double[float]())

    def json_array(self, parameter: str) -> TableValuedAlias:
        """A JSON array of strings as the column `value`: one parameter, however long the list."""
        text = bindparam(parameter, type_=String)
        if self.is_sqlite:
            return func.json_each(text).table_valued("value")
        return func.json_array_elements_text(cast(text, JSON)).table_valued("value")

    def upsert(self, table: type[Table]) -> sqlite.Insert | postgresql.Insert:
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def check(self) -> None:
        try:
            with self.transaction() as tx:
                tx.execute(select(1))
        except exc.DatabaseError as error:
            raise Unavailable.because("The database", self.variable, error.orig or error) from None

    def close(self) -> None:
        self._engine.dispose()
        if self._postgres is not None:
            self._postgres.close()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except _OUTAGES as error:
            cause = getattr(error, "orig", error)
            raise Unavailable.because("The database", self.variable, cause) from error


def _url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.data_path("lowtide.db")))
    with suppress(exc.ArgumentError, ValueError, KeyError):
        url = make_url(settings.database_url)
        driver = _DRIVERS[url.get_backend_name()]
        if driver != "sqlite" or url.database not in (None, "", ":memory:"):
            return url.set(drivername=driver)
    raise BadSetting(
        "LOWTIDE_DATABASE_URL names neither a Postgres database nor a SQLite file. Write it as "
        "postgresql://user:password@host:5432/name or sqlite:////path/to/file.db."
    )


def _check_sqlite_version() -> None:
    """RETURNING came with 3.35. An older one's syntax error would pass for an outage."""
    if sqlite3.sqlite_version_info < (3, 35):
        raise BadSetting(
            f"The service needs SQLite 3.35 or later, and Python has {sqlite3.sqlite_version}. "
            "Use a Python with a later one, such as uv's or conda's, or set LOWTIDE_DATABASE_URL "
            "to a Postgres database."
        )


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    # The mode is kept in the file, so losing a race to set it does no harm.
    with suppress(sqlite3.OperationalError):
        connection.execute("PRAGMA journal_mode = WAL")
