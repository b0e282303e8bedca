"""Drafts the next migration, from how the tables differ from what the migrations so far build."""

import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic import command

from lowtide.store.database import Database
from lowtide.store.settings import Settings
from lowtide_migrations import alembic_config, migrate


def draft(message: str) -> None:
    with (
        TemporaryDirectory() as folder,
        closing(Database(Settings(data_dir=Path(folder), database_url=None))) as database,
    ):
        revision = f"{int(migrate(database)) + 1:04}"
        with database.changing_schema() as connection:
            config = alembic_config(connection)
            command.revision(config, message, autogenerate=True, rev_id=revision)


if __name__ == "__main__":
    draft(sys.argv[1])
