"""Arguments and options that several commands share."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="FILE...", help="Manifests in YAML or JSON, folders of them, or - for stdin."),
]
Catalogs = Annotated[
    list[str] | None,
    typer.Option(
        "--catalog", metavar="CSV", help="Instance types that may be bought: a file, or aws:us-east-1."
    ),
]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", envvar="PODSTOW_CONFIG", help="The scheduler configuration."),
]
ClusterName = Annotated[str, typer.Option("--cluster", metavar="NAME", help="The cluster.")]


def _not_blank(url: str | None) -> str | None:
    """An unset shell variable must not send the request to whichever service is the default."""
    if url is not None and not url.strip():
        raise typer.BadParameter("it is empty")
    return url and url.strip()


Url = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", callback=_not_blank, help="The service, in place of PODSTOW_URL."),
]
Output = Annotated[
    Literal["table", "json"], typer.Option("--output", "-o", case_sensitive=False, help="The format.")
]
AllRows = Annotated[bool, typer.Option("--all", help="Do not abridge tables.")]
Strict = Annotated[
    bool, typer.Option("--strict", help="Exit 1 if anything is left waiting or a rule was not honoured.")
]
Timeout = Annotated[
    float | None,
    typer.Option("--timeout", min=0, metavar="SECONDS", help="Stop waiting after this long, and exit 1."),
]
IdempotencyKey = Annotated[
    str | None,
    typer.Option("--idempotency-key", metavar="KEY", help="Makes it safe to run the same command again."),
]
Preemption = Annotated[
    Literal["Never", "LastResort", "First"] | None,
    typer.Option(
        case_sensitive=False,
        help="Evict pods of lower priority: only where no node can be bought, or before buying.",
    ),
]
ConsolidationMode = Literal["Never", "Advise", "Act"]


def price_change(text: str) -> float:
    try:
        change = float(text)
    except ValueError:
        change = math.nan
    if not math.isfinite(change):
        raise typer.BadParameter(f"{text!r} is not an amount per hour, such as 0.5")
    return change


def eviction_cost(text: str) -> float:
    try:
        cost = float(text)
    except ValueError:
        cost = -1
    # Not typer's own range, which lets "nan" through.
    if not 0 <= cost <= 1e9:
        raise typer.BadParameter(f"{text!r} is not an amount from 0 to 1,000,000,000, such as 0.02")
    return cost
