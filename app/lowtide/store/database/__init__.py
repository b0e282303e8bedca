"""The database, on SQLite or Postgres."""

from lowtide.store.database.transactions import Database, Transaction

__all__ = ["Database", "Transaction"]
