from typing import Annotated, Literal

import typer

from podstow.cli import options


def explain(
    kind: Annotated[
        Literal["pod", "node", "sandbox"],
        typer.Argument(metavar="KIND", case_sensitive=False, help="pod, node or sandbox."),
    ],
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="For a pod or sandbox, namespace/name unless in default.")
    ],
    cluster: options.ClusterName = "default",
    at: Annotated[
        str | None,
        typer.Option("--at", metavar="WHEN", help="Look from a past revision, time, date or age such as 2h."),
    ] = None,
    output: options.Output = "table",
    all_rows: options.AllRows = False,
    url: options.Url = None,
) -> None:
    """Say why a pod, node or sandbox is as it is, even one since deleted."""
    from podstow.cli.output.explanation import explanation_report
    from podstow.cli.output.streams import write_json
    from podstow.cli.remote import connect

    with connect(cluster, url) as client:
        explanation = client.explain(kind, name, at=at)
    if output == "json":
        write_json(explanation)
    else:
        explanation_report(explanation, all_rows).show()
