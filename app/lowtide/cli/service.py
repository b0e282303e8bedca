"""The commands that run the service. Each imports it late, so that `--help` stays quick."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from lowtide.store.database import Database

FirstKey = Annotated[
    bool,
    typer.Option("--first-key", help="If there has never been an API key, make and print one."),
]


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, it needs keys.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=0, max=256, help="Local workers; 0 for none.")] = 1,
    first_key: FirstKey = False,
    require_keys: Annotated[
        bool,
        typer.Option("--require-keys", help="Ask for API keys even before the first one is made."),
    ] = False,
) -> None:
    """Run the HTTP API, with local workers."""
    import lowtide_migrations
    from lowtide.api.server import address, listen, run_server
    from lowtide.store.backends import open_backends
    from lowtide.store.keys import Keys
    from lowtide.store.monitoring.logs import start_logging
    from lowtide.store.settings import load_settings
    from lowtide_workers.pool import local_workers
    from lowtide_workers.shutdown import stop_on_signals
    from lowtide_workers.upkeep import upkeep

    start_logging()
    with open_backends(load_settings()) as backends:
        lowtide_migrations.migrate(backends.database)
        if first_key:
            _print_first_key(backends.database)
        has_keys = Keys(backends.database).ever_made()
        guarded = has_keys or require_keys
        stop = stop_on_signals(backends.settings.drain_seconds)
        with (
            listen(host, port, guarded=guarded) as listener,
            local_workers(workers, stop) as idle,
            upkeep(backends),
        ):
            typer.echo(f"lowtide is serving at {address(listener)} (open it in a browser)")
            if guarded and not has_keys:
                typer.echo(
                    "It has no API key yet. Make one: lowtide keys create default --operator"
                )
            run_server(backends, listener, stop.asked, idle=idle, due=stop.due, guarded=guarded)


def worker(
    device: Annotated[
        Literal["cpu", "cuda"], typer.Option(help="Take the jobs that ask for this device.")
    ] = "cpu",
) -> None:
    """Run jobs from the service's queue, one at a time."""
    import lowtide_migrations
    from lowtide.store.backends import open_backends
    from lowtide.store.monitoring.logs import start_logging
    from lowtide.store.settings import load_settings
    from lowtide_workers.gpu import require_gpu
    from lowtide_workers.shutdown import stop_on_signals
    from lowtide_workers.worker import Worker

    start_logging()
    if device == "cuda":
        require_gpu()
    with open_backends(load_settings()) as backends:
        lowtide_migrations.migrate(backends.database)
        stop = stop_on_signals(backends.settings.drain_seconds)
        typer.echo("The worker is waiting for jobs.")
        Worker(backends, stop, device).run()


def migrate(first_key: FirstKey = False) -> None:
    """Bring the service's database up to date."""
    import lowtide_migrations
    from lowtide.store.database import Database
    from lowtide.store.settings import load_settings

    with closing(Database(load_settings())) as database:
        database.check()
        typer.echo(f"The database is at revision {lowtide_migrations.migrate(database)}.")
        if first_key:
            _print_first_key(database)


def _print_first_key(database: "Database") -> None:
    from lowtide.store.keys import Keys

    if key := Keys(database).create_first():
        typer.echo(f"The first API key, for the tenant default and /metrics. Copy it now:\n{key}")
