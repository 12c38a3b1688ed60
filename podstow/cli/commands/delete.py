from typing import Annotated

import typer

from podstow.cli import options
from podstow.cli.exits import BAD_INPUT, Failure


def delete(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="Such as pod, nodes or BatchSandbox.")],
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="NAME or NAMESPACE/NAME.")],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="For names that have none.")
    ] = None,
    cluster: options.ClusterName = "default",
    wait: Annotated[bool, typer.Option(help="Wait until the request is done.")] = True,
    timeout: options.Timeout = 60,
    idempotency_key: options.IdempotencyKey = None,
    output: options.Output = "table",
    url: options.Url = None,
) -> None:
    """Delete objects. Waiting pods then take the room that they held."""
    from models.errors import printable
    from models.manifests import reference
    from podstow.cli.outcome import show_receipt
    from podstow.cli.output.progress import Progress
    from podstow.cli.output.streams import write, write_json
    from podstow.cli.output.words import some
    from podstow.cli.remote import connect, wait_for

    references = [reference(kind, name, namespace) for name in names]
    # The name of a Cluster is not read, so "delete cluster prod" would reset the settings of another one.
    if references[0].kind == "Cluster" and not set(names) <= {references[0].name, cluster}:
        raise Failure(
            f"This would reset the settings of cluster {cluster}. Name the one you mean with --cluster.\n"
            "To remove all of a cluster's objects, send DELETE /v1/clusters/NAME.",
            BAD_INPUT,
        )
    kind, names = references[0].kind, list(dict.fromkeys(each.name for each in references))
    with connect(cluster, url) as client, Progress("Sending the request") as progress:
        next(client.items("requests", limit=1), None)  # so that a misspelt cluster is refused, not created
        receipt = client.delete(kind, *names, idempotency_key=idempotency_key)
        result = wait_for(client, receipt["id"], timeout, progress) if wait else None
    if result is None:
        show_receipt(receipt, output)
    elif output == "json":
        write_json(result)
    else:
        absent = {warning.partition(" was not deleted")[0] for warning in result["warnings"]}
        deleted = [name for name in names if f"{kind} {name}" not in absent]
        what = "its settings" if kind == "Cluster" else f"{kind} {some(deleted, 10)}"
        lines = [f"Deleted from cluster {cluster}: {what}"] if deleted else []
        lines += [f"Warning: {warning}" for warning in result["warnings"]]
        write("".join(f"{printable(line)}\n" for line in lines))
