"""The database, on SQLite or Postgres."""

from lowtide.store.database.transactions import Database

__all__ = ["Database"]
