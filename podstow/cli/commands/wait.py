from typing import Annotated

import typer

from podstow.cli import options


def wait(
    request_id: Annotated[str, typer.Argument(metavar="ID", help="As `podstow submit` printed it.")],
    timeout: options.Timeout = None,
    strict: options.Strict = False,
    output: options.Output = "table",
    all_rows: options.AllRows = False,
    url: options.Url = None,
) -> None:
    """Show the result of a request, once it has one."""
    from podstow.cli.outcome import show_result
    from podstow.cli.output.progress import Progress
    from podstow.cli.remote import connect, wait_for

    with connect(url=url) as client, Progress("Connecting") as progress:
        result = wait_for(client, request_id, timeout, progress)
    show_result(result, output, all_rows=all_rows, strict=strict)
