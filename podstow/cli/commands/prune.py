from typing import Annotated

import typer

from podstow.cli.database import NO_CLUSTER, only_cluster, opened
from podstow.cli.exits import BAD_INPUT, Failure
from podstow.cli.options import Output
from podstow.cli.output.streams import write, write_json


def prune(
    before: Annotated[
        str,
        typer.Option(
            metavar="WHEN", help="A time, a date, an age such as 30d, or the first revision to keep."
        ),
    ],
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Prune only this cluster.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and drop nothing.")] = False,
    output: Output = "table",
) -> None:
    """Drop old history from PODSTOW_DATABASE_URL. The present stays whole."""
    from datetime import UTC, datetime

    from models.moments import parse_at
    from podstow.cli.output.prune import show_pruned
    from tasks.maintenance import pruning
    from worker.settings import load_settings

    try:
        moment = parse_at(before, datetime.now(UTC))
    except ValueError as error:
        raise Failure(f"--before: {error}", BAD_INPUT) from None
    with opened(load_settings().database_url, cluster) as (database, names):
        if isinstance(moment, int):
            names = [only_cluster(names, "with a revision")]
        try:
            pruned = pruning.prune(database, names, moment, dry_run=dry_run)
        except pruning.NotYet as error:
            raise Failure(f"--before: {error}", BAD_INPUT) from None
        except pruning.Unsound as error:
            raise Failure(str(error)) from None
    if output == "json":
        write_json(pruned)
    elif names:
        show_pruned(pruned)
    else:
        write(NO_CLUSTER)
