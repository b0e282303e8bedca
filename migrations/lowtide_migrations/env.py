"""Alembic's entry point. Its caller opens the connection, and holds the lock on it."""

from typing import Literal

from alembic import context

from lowtide.store.tables import Table
from lowtide.store.tables.base import UtcTime


def _render(kind: str, item: object, _: object) -> str | Literal[False]:
    """A migration must not import the tables, which go on changing."""
    return "sa.DateTime(timezone=True)" if kind == "type" and isinstance(item, UtcTime) else False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Table.metadata,
    render_as_batch=True,
    render_item=_render,
)
context.run_migrations()
