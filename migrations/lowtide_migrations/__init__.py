"""The database's migrations, and the one call that applies them."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import exc, func, select, text

from lowtide.store.database import Database
from lowtide.store.errors import BadSetting

_ADVISORY_LOCK = int.from_bytes(b"lowtide")


def migrate(database: Database) -> str:
    """Bring the schema up to date, and return its revision. Concurrent callers take turns."""
    config = Config()
    config.set_main_option("script_location", "lowtide_migrations:.")
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    with database.long_transaction() as session:
        session.execute(
            text("BEGIN IMMEDIATE")
            if database.is_sqlite
            else select(func.pg_advisory_xact_lock(_ADVISORY_LOCK))
        )
        connection = config.attributes["connection"] = session.connection()
        current = MigrationContext.configure(connection).get_current_revision()
        if current is not None and current not in known:
            raise BadSetting(
                f"The database is at revision {current}, which this release of lowtide does not "
                "know. Upgrade lowtide, or give it a database of its own."
            )
        try:
            command.upgrade(config, "head")
        except exc.ProgrammingError as error:
            reason = str(error.orig).partition("\n")[0]
            raise BadSetting(
                f"The database can't be migrated: {reason}. Set LOWTIDE_DATABASE_URL to a "
                "database that is lowtide's alone, and a user who may create tables in it."
            ) from None
    return known[0]
