"""`lowtide keys`: API keys, kept in the database that the service's settings name."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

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
def list_keys(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array.")] = False,
) -> None:
    """Show each key's id and tenant. The keys themselves are not stored."""
    with _opened() as keys:
        known = keys.all()
    if as_json:
        print(json.dumps([key.model_dump(mode="json") for key in known], indent=2))
    elif not known:
        print("There are no keys. Make one: lowtide keys create TENANT")
    else:
        rows = [("id", "tenant", "role", "created (UTC)", "status"), *map(_cells, known)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(map(str.ljust, row, widths)).rstrip())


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
