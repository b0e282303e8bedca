"""Connections to Postgres on which nothing waits for long, whichever end has frozen.

Each bound is longer than the one before. So a frozen client's locks are gone before those who wait
for them give up, and only a server that is frozen or cut off can miss the last bound.

Nothing outlasts a transaction: no setting, prepared statement or lock. Under PgBouncer's
transaction mode the next one may run on another connection, and another client's on this one.
"""

import select
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from typing import Any, Self

import psycopg
from psycopg.abc import PQGen
from psycopg.pq import TransactionStatus
from sqlalchemy import URL, Connection, create_engine, event, exc

from lowtide.store.breaker import Breaker

IDLE_TRANSACTION_SECONDS = 4
STATEMENT_SECONDS = 5
REPLY_SECONDS = 6

_PATIENT_IDLE_SECONDS = 60


class Postgres:
    def __init__(self, url: URL) -> None:
        url = url.set(query={"connect_timeout": str(REPLY_SECONDS), **url.query})
        self.engine = create_engine(
            url, creator=self._connect, pool_size=15, max_overflow=5, pool_timeout=15
        )
        # A pool of its own, since switching a connection's mode costs as much as a query.
        self.autocommit_engine = create_engine(
            url,
            creator=partial(self._connect, _TimedCursor),
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
            pool_size=8,
            max_overflow=0,
            pool_timeout=15,
        )
        _, self._parameters = self.engine.dialect.create_connect_args(url)
        self._breaker = Breaker(self._probe, psycopg.OperationalError, REPLY_SECONDS - 0.5)
        for engine in (self.engine, self.autocommit_engine):
            event.listen(engine, "checkout", _drop_if_hung_up)
        event.listen(self.engine, "begin", _set_timeouts)

    def close(self) -> None:
        self.autocommit_engine.dispose()
        self._breaker.close()

    def _connect(self, cursor: type[psycopg.Cursor[Any]] = psycopg.Cursor) -> "_Connection":
        with self._breaker.guard():
            connection = _Connection.connect(
                **self._parameters, prepare_threshold=None, cursor_factory=cursor
            )
        connection.guard = self._breaker.guard
        return connection

    def _probe(self) -> None:
        """A query, since a pooler takes connections while the server behind it is frozen."""
        with closing(_Connection.connect(**self._parameters, autocommit=True)) as connection:
            connection.execute("SELECT 1")


@contextmanager
def patience(connection: Connection) -> Iterator[None]:
    """Lets statements take as long as they need, for the rest of this transaction."""
    connection.exec_driver_sql(_timeouts(_PATIENT_IDLE_SECONDS, 0))
    driver = connection.connection.driver_connection
    assert isinstance(driver, _Connection)
    driver.reply_seconds = None
    try:
        yield
    finally:
        driver.reply_seconds = REPLY_SECONDS


class _Connection(psycopg.Connection[Any]):
    """libpq has no timeout for a reply, and a frozen server's kernel keeps its sockets alive."""

    guard: Callable[[], AbstractContextManager[None]] = nullcontext
    reply_seconds: float | None = REPLY_SECONDS

    def wait(self, gen: PQGen[Any], interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            with self.guard():
                return super().wait(gen, interval, timeout or self.reply_seconds)
        except psycopg.OperationalError as error:
            # What the server refuses leaves the connection fit for use.
            if error.sqlstate is None or self.pgconn.transaction_status == TransactionStatus.ACTIVE:
                self.pgconn.finish()
            raise


class _TimedCursor(psycopg.ClientCursor[Any]):
    """For autocommit. Statements that are sent as one text are one transaction, and one trip."""

    def execute(self, query: Any, params: Any = None, **keywords: Any) -> Self:
        super().execute(f"{_timeouts()}; {query}", params, **keywords)
        while self.nextset():
            pass
        return self


def _set_timeouts(connection: Connection) -> None:
    connection.exec_driver_sql(_timeouts())


def _timeouts(
    idle_seconds: int = IDLE_TRANSACTION_SECONDS, statement_seconds: int = STATEMENT_SECONDS
) -> str:
    return (
        f"SET LOCAL idle_in_transaction_session_timeout = '{idle_seconds}s'; "
        f"SET LOCAL statement_timeout = '{statement_seconds}s'"
    )


def _drop_if_hung_up(connection: _Connection, *_: object) -> None:
    """An idle connection has something to read only if it was ended. A ping would cost a trip."""
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    if poller.poll(0):
        raise exc.InvalidatePoolError
