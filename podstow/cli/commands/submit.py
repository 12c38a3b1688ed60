from typing import Annotated

import typer

from podstow.cli import options


def submit(
    files: options.Files = None,
    catalogs: options.Catalogs = None,
    cluster: options.ClusterName = "default",
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the result, and show it.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the result, but change nothing.")] = False,
    timeout: options.Timeout = None,
    strict: options.Strict = False,
    idempotency_key: options.IdempotencyKey = None,
    output: options.Output = "table",
    all_rows: options.AllRows = False,
    url: options.Url = None,
) -> None:
    """Send manifests to a cluster, as one request."""
    from models.manifests import request_body
    from models.manifests.limits import read_limits
    from podstow.cli.files import read_sources
    from podstow.cli.outcome import show_receipt, show_result
    from podstow.cli.output.progress import Progress
    from podstow.cli.output.words import count
    from podstow.cli.remote import connect, wait_for

    sources = read_sources(files, catalogs)
    result = None
    with connect(cluster, url) as client, Progress(f"Reading {count(len(sources), 'file')}") as progress:
        body = request_body(sources, limits=read_limits())
        progress.stage("Sending the request")
        if dry_run:
            result = client.dry_run(body)
        else:
            receipt = client.submit(body, idempotency_key=idempotency_key)
            # A key may name an earlier request that failed, which must not pass for success.
            if wait or strict or timeout is not None or receipt["status"] == "failed":
                result = wait_for(client, receipt["id"], timeout, progress)
    if result is None:
        show_receipt(receipt, output)
    else:
        show_result(result, output, all_rows=all_rows, strict=strict)
