from podstow.cli import options


def status(
    output: options.Output = "table",
    all_rows: options.AllRows = False,
    url: options.Url = None,
) -> None:
    """Show the live workers, the backlog, and each cluster's outcomes, pending pods and cost."""
    from podstow.cli.output.status import status_report
    from podstow.cli.output.streams import write_json
    from podstow.cli.remote import connect

    with connect(url=url) as client:
        figures = client.status()
    if output == "json":
        write_json(figures)
    else:
        status_report(figures, all_rows).show()
