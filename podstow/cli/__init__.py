"""The `podstow` command. Each command imports what it needs when it runs, so that all start fast."""

import io
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from models.collector import settle_collector
from models.errors import InputError
from podstow.cli.commands import (
    audit,
    catalog,
    delete,
    explain,
    handover,
    kube,
    migrate,
    ping,
    plan,
    prune,
    replay,
    serve,
    simulate,
    status,
    submit,
    token,
    verify,
    wait,
    worker,
)
from podstow.cli.exits import BAD_INPUT, Failure
from podstow.cli.output.streams import note, write

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


def _add(heading: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=heading)(command)


_add("Without a service", plan.plan, simulate.simulate, handover.handover)
app.add_typer(catalog.app, name="catalog", rich_help_panel="Without a service")
_add("Run the service", serve.serve, worker.worker, ping.ping, migrate.migrate)
_add("Run the service", verify.verify, replay.replay, prune.prune)
app.add_typer(token.app, name="token", rich_help_panel="Run the service")
_add("Use the service at PODSTOW_URL", submit.submit, wait.wait, delete.delete, status.status, kube.kube)
_add("Ask the service at PODSTOW_URL about its record", audit.audit, explain.explain)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        write(f"podstow {version('podstow')}\n")
        raise typer.Exit


@app.callback()
def podstow(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Place pods, buy the cheapest nodes and hand out warm sandboxes."""


def main() -> None:
    # OpenBLAS starts a thread for each core as NumPy loads, and no array of ours is large enough to gain.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would read the entry points of every installed package to look for its own plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")
    settle_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="podstow")
    except InputError as error:
        note(str(error))
        sys.exit(BAD_INPUT)
    except Failure as failure:
        note(str(failure))
        sys.exit(failure.code)
