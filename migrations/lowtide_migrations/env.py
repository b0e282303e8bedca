"""Alembic's entry point. `migrate` opens the connection, and holds the lock on it."""

from alembic import context

from lowtide.store.tables import Table

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Table.metadata,
    render_as_batch=True,
)
context.run_migrations()
