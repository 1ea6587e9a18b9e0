"""`backup` and `migrate`, which work on the store itself."""

import asyncio
import os
from pathlib import Path

import click

from toolnexus_sidecar.cli.configuring import config_option, one_message
from toolnexus_sidecar.config.addresses import store_address
from toolnexus_sidecar.config.load import load_store
from toolnexus_sidecar.store import postgres_extra, sqlite_file

_store_option = click.option(
    "--store", envvar="TOOLNEXUS_STORE", show_envvar=True, help="sqlite:///FILE. Default: the config's."
)


def _sqlite_file(path: Path | None, store: str | None, otherwise: str) -> Path:
    address = load_store(path, store, os.environ)
    if not isinstance(address, Path):
        raise click.ClickException(f"the store is PostgreSQL: {otherwise}")
    return address


@click.command()
@click.argument("copy", type=click.Path(path_type=Path))
@config_option
@_store_option
def backup(copy: Path, path: Path | None, store: str | None) -> None:
    """Copy a SQLite store, which may be in use, to the new file COPY."""
    with one_message():
        source = _sqlite_file(path, store, "back it up with pg_dump")
        sqlite_file.backup(source, copy)
    click.echo(f"Copied {source} to {copy}.")


@click.command()
@click.argument("url")
@config_option
@_store_option
def migrate(url: str, path: Path | None, store: str | None) -> None:
    """Move a SQLite store into the PostgreSQL database at URL.

    Stop the daemon first. The file is kept, and marked so that it cannot be served again: its tasks would run twice.
    """
    with one_message():
        source = _sqlite_file(path, store, "name the SQLite file with --store")
        if not url.lower().startswith(("postgresql://", "postgres://")):
            raise click.ClickException("URL must begin with postgresql://")
        with postgres_extra():
            from toolnexus_sidecar.store.transfer import transfer
        count = asyncio.run(transfer(source, str(store_address(url, Path.cwd()))))
    click.echo(f"Moved {count} sessions from {source}. Point `store` at the database: the file cannot be served.")
