from typing import Annotated, Literal

import typer

from podstow.cli.database import NO_CLUSTER, only_cluster, opened
from podstow.cli.exits import BAD_INPUT, FAILED, Failure
from podstow.cli.options import AllRows, Output
from podstow.cli.output.streams import write, write_json


def replay(
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Replay only this cluster.")] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Replay only this revision's batch.")] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="What if the batch had used this profile?")
    ] = None,
    packer: Annotated[
        Literal["cost", "classic"] | None,
        typer.Option(case_sensitive=False, help="What if the batch had used this packer?"),
    ] = None,
    output: Output = "table",
    all_rows: AllRows = False,
) -> None:
    """Decide the batches in PODSTOW_DATABASE_URL again. Exits 1 on any difference or breach."""
    from podstow.cli.output.replay import show_replays, show_what_if
    from tasks.config import load_config
    from tasks.config.history import ConfigLost
    from tasks.replay import replaying
    from tasks.replay.what_if import Spoilt, what_if
    from worker.settings import load_settings

    supposing = profile is not None or packer is not None
    if supposing and batch is None:
        raise Failure("--batch: is required with --profile or --packer", BAD_INPUT)
    settings = load_settings()
    config = load_config(settings.config)
    with opened(settings.database_url, cluster) as (database, names):
        if batch is not None:
            names = [only_cluster(names, "with --batch")]
        try:
            if supposing and batch is not None:
                answer = what_if(database, names[0], batch, config, profile, packer)
                return write_json(answer) if output == "json" else show_what_if(answer, all_rows)
            reports = [replaying.replay(database, name, config, batch) for name in names]
        except (replaying.NotKept, ConfigLost) as error:
            raise Failure(str(error), BAD_INPUT) from None
        except Spoilt as error:
            raise Failure(str(error)) from None
    if output == "json":
        write_json({"clusters": reports})
    elif reports:
        show_replays(reports, all_rows)
    else:
        write(NO_CLUSTER)
    if any(report["difference_count"] or report["breach_count"] for report in reports):
        raise typer.Exit(FAILED)
    return None
