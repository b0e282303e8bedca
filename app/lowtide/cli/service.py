"""The commands that run the service. Each imports it late, so that `--help` stays quick."""

from contextlib import closing
from typing import Annotated, Literal

import typer


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Anyone who can reach it can use it.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=0, max=256, help="Local workers; 0 for none.")] = 1,
) -> None:
    """Run the HTTP API, with local workers."""
    import lowtide_migrations
    from lowtide.api.server import address, listen, run_server
    from lowtide.store.backends import open_backends
    from lowtide.store.settings import load_settings
    from lowtide_workers.lifecycle import start_logging, stop_on_signals
    from lowtide_workers.pool import local_workers

    start_logging()
    with listen(host, port) as listener, open_backends(load_settings()) as backends:
        lowtide_migrations.migrate(backends.database)
        stop = stop_on_signals()
        with local_workers(workers):
            typer.echo(f"lowtide is serving at {address(listener)} (API docs at /docs)")
            run_server(backends, listener, stop)


def worker(
    device: Annotated[
        Literal["cpu", "cuda"], typer.Option(help="Take the jobs that ask for this device.")
    ] = "cpu",
) -> None:
    """Run jobs from the service's queue, one at a time."""
    import lowtide_migrations
    from lowtide.store.backends import open_backends
    from lowtide.store.settings import load_settings
    from lowtide_workers.lifecycle import start_logging, stop_on_signals
    from lowtide_workers.probe import require_gpu
    from lowtide_workers.worker import Worker

    start_logging()
    if device == "cuda":
        require_gpu()
    with open_backends(load_settings()) as backends:
        lowtide_migrations.migrate(backends.database)
        stop = stop_on_signals()
        typer.echo("The worker is waiting for jobs.")
        Worker(backends, stop, device).run()


def migrate() -> None:
    """Bring the service's database up to date."""
    import lowtide_migrations
    from lowtide.store.database import Database
    from lowtide.store.settings import load_settings

    with closing(Database(load_settings())) as database:
        database.check()
        typer.echo(f"The database is at revision {lowtide_migrations.migrate(database)}.")
