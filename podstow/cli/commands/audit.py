import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast, get_args

import typer

from podstow.cli import options

if TYPE_CHECKING:
    from podstow.client import Client, Filters

Listing = Literal[
    "placements",
    "packings",
    "allocations",
    "sandboxes",
    "pools",
    "quotas",
    "pending",
    "nodes",
    "moves",
    "evictions",
    "requests",
    "events",
    "cost",
]
_LISTS = f"One of {', '.join(get_args(Listing))}."
Format = Literal["table", "json", "csv", "focus"]
# Each value of a flag. Were it one string, the last would silently win.
Given = list[str] | None
_TIMES = "RFC 3339, a date (midnight UTC) or an age such as 2h"


def _filter(metavar: str, meaning: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning, rich_help_panel="Filters")


def audit(
    listing: Annotated[Listing, typer.Argument(metavar="LIST", case_sensitive=False, help=_LISTS)],
    cluster: options.ClusterName = "default",
    namespace: Annotated[Given, _filter("NAME", "In this namespace.", "--namespace", "-n")] = None,
    selector: Annotated[
        Given, _filter("LABELS", "With these labels, as for kubectl.", "--selector", "-l")
    ] = None,
    pod: Annotated[Given, _filter("NAME", "About this pod.", "--pod")] = None,
    node: Annotated[Given, _filter("NAME", "About this node.", "--node")] = None,
    pool: Annotated[Given, _filter("NAME", "About this sandbox pool.", "--pool")] = None,
    sandbox: Annotated[Given, _filter("NAME", "About this sandbox.", "--sandbox")] = None,
    instance_type: Annotated[Given, _filter("NAME", "Of this type of node.", "--instance-type")] = None,
    request: Annotated[Given, _filter("ID", "Caused by this request.", "--request")] = None,
    submitter: Annotated[Given, _filter("WHO", "Sent by, such as token:ci.", "--submitter")] = None,
    event_types: Annotated[Given, _filter("TYPE", "For events: such as node.planned.", "--type")] = None,
    since: Annotated[Given, _filter("TIME", f"From this time on: {_TIMES}.", "--since")] = None,
    until: Annotated[Given, _filter("TIME", "Before this time.", "--until")] = None,
    at: Annotated[
        str | None, typer.Option(metavar="WHEN", help=f"As things stood at a revision or a time: {_TIMES}.")
    ] = None,
    by: Annotated[
        Given,
        typer.Option(
            metavar="GROUP",
            help="For cost, once or more: day, cluster, node, node_pool, instance_type, zone, capacity_type, "
            "namespace, workload, sandbox, submitter or label:KEY.",
        ),
    ] = None,
    all_clusters: Annotated[
        bool, typer.Option("--all-clusters", help="For cost: one total of every cluster that you may see.")
    ] = False,
    currency: Annotated[
        str | None, typer.Option(metavar="CODE", help="With -o focus: the catalog's currency, if not USD.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="For events: go on as they happen.")] = False,
    start_after: Annotated[
        str | None,
        typer.Option(metavar="ID", help="With --follow: an event's id such as 12-3, a revision, or now."),
    ] = None,
    output: Annotated[
        Format, typer.Option("--output", "-o", case_sensitive=False, help="The format; focus is for cost.")
    ] = "table",
    all_rows: options.AllRows = False,
    url: options.Url = None,
) -> None:
    """List what runs, waits, was bought or was moved, the quotas, the requests and events, or the cost."""
    filters = {
        "namespace": namespace,
        "selector": selector and [",".join(selector)],
        "pod": pod,
        "node": node,
        "pool": pool,
        "sandbox": sandbox,
        "instance_type": instance_type,
        "request": request,
        "submitter": submitter,
        "type": event_types and [",".join(event_types)],
        "since": since,
        "until": until,
    }
    _refuse(
        "it may be given only once", **{name: each for name, each in filters.items() if each and each[1:]}
    )
    given = {name: values[0] for name, values in filters.items() if values}
    if listing != "cost":
        _refuse("only `audit cost` takes it", by=by, all_clusters=all_clusters or None)
        _refuse("only `audit cost` has the format focus", output=output == "focus" or None)
    if all_clusters and cluster != "default":
        _refuse("give it or --all-clusters, not both", cluster=cluster)
    if output != "focus":
        _refuse("it needs -o focus", currency=currency)
    elif currency is not None and not re.fullmatch("[A-Za-z]{3}", currency):
        _refuse("expected a code of three letters, such as EUR", currency=currency)
    if listing != "events":
        _refuse("only `audit events` takes it", follow=follow or None, type=given.get("type"))
    if follow:
        _refuse("--follow has no end; to begin in the past, give --since", at=at, until=given.get("until"))
    else:
        _refuse("it needs --follow", start_after=start_after)
    if listing == "cost":
        _refuse("`audit cost` covers a period: give --since and --until", at=at)

    from podstow.cli.remote import connect

    with connect(cluster, url) as client:
        if listing == "cost":
            read = partial(client.total_cost if all_clusters else client.cost, **cast("Filters", given))
            _cost(read, by or [], output, (currency or "USD").upper(), all_rows)
        elif follow:
            _follow(client, cast("Filters", given), start_after, output)
        else:
            _list(listing, client.items(listing, at=at, **given), output, all_rows)
            # These figures are of the whole cluster as it is now.
            if listing == "moves" and output == "table" and not given and at is None:
                _savings(client, cluster, all_rows)


def _refuse(reason: str, **flags: object) -> None:
    for name, value in flags.items():
        if value is not None:
            raise typer.BadParameter(reason, param_hint=f"--{name.replace('_', '-')}")


def _cost(read: Callable[..., Any], by: list[str], output: Format, currency: str, all_rows: bool) -> None:
    from podstow.cli.output import focus
    from podstow.cli.output.progress import Progress
    from podstow.cli.output.spend import show_spend

    with Progress("Adding up the cost"):
        spend = read(by=[*focus.GROUPINGS, *by] if output == "focus" else by or None)
    if output == "focus":
        focus.write_focus(spend, currency)
    else:
        show_spend(spend, output, all_rows)


def _savings(client: "Client", cluster: str, all_rows: bool) -> None:
    from podstow.cli.output.moves import savings_report

    for each in client.status()["clusters"]:
        if each["name"] == cluster:
            savings_report(each["moves"], all_rows).show()


def _follow(client: "Client", filters: "Filters", start_after: str | None, output: Format) -> None:
    from podstow.cli.output.following import show_events
    from podstow.cli.output.streams import note

    with client.follow(start_after=start_after, on_notice=note, **filters) as events:
        show_events(events.batches(), output)


def _list(listing: str, items: Iterator[Any], output: Format, all_rows: bool) -> None:
    from podstow.cli.output import exports
    from podstow.cli.output.listings import LISTINGS
    from podstow.cli.output.progress import Progress
    from podstow.cli.output.report import Report

    view = LISTINGS[listing]
    if output == "table":
        report = Report(all_rows)
        with Progress(f"Fetching {listing}") as progress:
            view.draw(report, progress.counted(items))
        report.show()
        return
    # Rows stream out as they come, and a spinner on the same terminal would garble them.
    with Progress(f"Fetching {listing}", beside_output=True) as progress:
        if output == "json":
            exports.write_page(progress.counted(items))
        else:
            # Scripts may read the earlier columns by position.
            columns = sorted(view.shape.__annotations__, key=lambda column: column == "endpoints")
            exports.write_csv(columns, progress.counted(items))
