from typing import Annotated

import typer

from models.errors import printable
from podstow.cli.database import NO_CLUSTER, opened
from podstow.cli.output.streams import write

_MOST_SHOWN = 50


def verify(
    cluster: Annotated[str | None, typer.Option(help="Check only this cluster.")] = None,
    drained: Annotated[
        bool, typer.Option("--drained", help="Count an unfinished request as a breach.")
    ] = False,
) -> None:
    """Check the invariants of what is stored in PODSTOW_DATABASE_URL. Exits 1 on a breach."""
    from tasks.config import load_config
    from tasks.maintenance.verifying import breaches
    from worker.settings import load_settings

    settings = load_settings()
    config, total = load_config(settings.config), 0
    with opened(settings.database_url, cluster) as (database, names):
        for name in names:
            found = breaches(database, name, config, drained=drained)
            total += len(found)
            write(f"{name}: {len(found) or 'no'} {'breach' if len(found) <= 1 else 'breaches'}\n")
            write("".join(f"  {printable(breach)}\n" for breach in found[:_MOST_SHOWN]))
    if not names:
        write(NO_CLUSTER)
    if total:
        raise typer.Exit(1)
