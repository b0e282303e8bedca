"""`lowtide keys`: API keys, kept in the database that the service's settings name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lowtide.cli.flags import Json

if TYPE_CHECKING:
    from lowtide.store.keys import KeyInfo, Keys

app = typer.Typer(name="keys", help="Make, list and revoke API keys.", no_args_is_help=True)


@app.command()
def create(
    tenant: Annotated[
        str | None, typer.Argument(help="Whose graphs and jobs it opens. Optional for --operator.")
    ] = None,
    operator: Annotated[bool, typer.Option("--operator", help="Let it read /metrics.")] = False,
) -> None:
    """Print a new key. From the first one on, the service asks every caller for a key."""
    with _opened() as keys:
        print(keys.create(tenant, operator=operator))


@app.command("list")
def list_keys(as_json: Json = False) -> None:
    """Show each key's id and tenant. The keys themselves are not stored."""
    from pydantic import RootModel

    from lowtide.cli.terminal import Terminal, print_json

    with _opened() as keys:
        known = keys.all()
    if as_json:
        print_json(RootModel[list[Any]](known))
    elif not known:
        print("There are no keys. Make one: lowtide keys create TENANT")
    else:
        heading = "id", "tenant", "role", "created (UTC)", "status"
        Terminal().columns([heading, *map(_cells, known)])


@app.command()
def revoke(key: Annotated[str, typer.Argument(help="A key, or its id.")]) -> None:
    """Refuse a key from now on. Its tenant's graphs and jobs stay."""
    with _opened() as keys:
        print(f"The key {keys.revoke(key).id} is revoked.")


def _cells(key: "KeyInfo") -> tuple[str, ...]:
    role, status = "operator" if key.operator else "user", "revoked" if key.revoked_at else "active"
    return key.id, key.tenant or "-", role, f"{key.created_at:%Y-%m-%d %H:%M}", status


@contextmanager
def _opened() -> Iterator["Keys"]:
    import lowtide_migrations
    from lowtide.store.database import Database
    from lowtide.store.keys import Keys
    from lowtide.store.settings import load_settings

    with closing(Database(load_settings())) as database:
        database.check()
        lowtide_migrations.migrate(database)
        yield Keys(database)
