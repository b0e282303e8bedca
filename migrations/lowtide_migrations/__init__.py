"""The database's migrations, and the one call that applies them."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc, inspect

from lowtide.store.database import Database
from lowtide.store.errors import BadSetting
from lowtide.store.tables import Table


def migrate(database: Database) -> str:
    """Bring the schema up to date in one transaction, and return its revision.

    Concurrent callers take turns.
    """
    with database.changing_schema() as connection:
        config = alembic_config(connection)
        known = revisions(config)
        _check_ownership(connection, known, database.variable)
        try:
            command.upgrade(config, "head")
        except exc.ProgrammingError as error:
            reason = str(error.orig).partition("\n")[0]
            raise BadSetting(
                f"The database can't be migrated: {reason}. Set LOWTIDE_DATABASE_URL to a "
                "database that is lowtide's alone, and a user who may create tables in it."
            ) from None
    return known[0]


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "lowtide_migrations:.")
    return config


def revisions(config: Config) -> list[str]:
    """Newest first."""
    return [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]


def _check_ownership(connection: Connection, known: list[str], variable: str) -> None:
    current = MigrationContext.configure(connection).get_current_heads()
    if unknown := sorted(set(current).difference(known)):
        raise BadSetting(
            f"The database is at revision {unknown[0]}, and this release of lowtide knows none "
            f"after {known[0]}. A later release or another program has written it. Upgrade "
            f"lowtide, restore a backup, or set {variable} to a new place."
        )
    if not current and (
        taken := set(inspect(connection).get_table_names()) & {*Table.metadata.tables}
    ):
        raise BadSetting(
            f"The database has a table {min(taken)} that lowtide did not make. "
            f"Set {variable} to a place that is lowtide's alone."
        )
