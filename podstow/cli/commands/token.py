from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from podstow.cli.exits import BAD_INPUT, Failure
from podstow.cli.options import Output
from podstow.cli.output.streams import note, write, write_json

if TYPE_CHECKING:
    from ledger.db.database import Database
    from models.claimants import Claimant

app = typer.Typer(no_args_is_help=True, help="Manage the API's tokens, in PODSTOW_DATABASE_URL.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="Whose it is. Its requests record this name.")]


@app.command()
def create(
    name: Name,
    access: Annotated[
        Literal["read", "write", "claim"],
        typer.Option(case_sensitive=False, help="Write includes read. Claim is for its own sandboxes alone."),
    ] = "read",
    clusters: Annotated[
        list[str] | None,
        typer.Option("--cluster", metavar="NAME", help="A cluster that it is for. Repeatable."),
    ] = None,
    all_clusters: Annotated[bool, typer.Option("--all-clusters", help="It is for every cluster.")] = False,
    pools: Annotated[
        list[str] | None,
        typer.Option("--pool", metavar="NAMESPACE/NAME", help="A pool that it may claim from. Repeatable."),
    ] = None,
    namespaces: Annotated[
        list[str] | None,
        typer.Option("--namespace", metavar="NAME", help="It may claim from every pool there. Repeatable."),
    ] = None,
    max_pods: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**9, metavar="N", help="The most pods that it may claim at once in a cluster."
        ),
    ] = None,
    max_ttl: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="The longest that a claim or a renewal lasts, such as 30m."),
    ] = None,
) -> None:
    """Make a token and print its secret, once. From the first one on, every caller needs a token."""
    from ledger.store.tokens import NameTaken, create_token

    claimant = None
    if access == "claim":
        # Any request makes the cluster that it names.
        if all_clusters or not clusters:
            raise Failure("A claim token is for named clusters. Give --cluster NAME for each.", BAD_INPUT)
        claimant = _claimant(name, pools or [], namespaces or [], max_pods, max_ttl)
    elif pools or namespaces or max_pods or max_ttl is not None:
        raise Failure("--pool, --namespace, --max-pods and --max-ttl need --access claim.", BAD_INPUT)
    if bool(clusters) == all_clusters:
        raise Failure("Give either --cluster NAME, once for each cluster, or --all-clusters.", BAD_INPUT)
    _check_name("NAME", name)
    for cluster in clusters or ():
        _check_name("--cluster", cluster)
    with _database(may_create=True) as database:
        try:
            secret = create_token(database, name, access, clusters or None, claimant)
        except NameTaken:
            message = f"NAME: {name} is taken. A name is not used again, even after its token is revoked."
            raise Failure(message, BAD_INPUT) from None
        place = database.url.database
    write(secret + "\n")
    scope = ", ".join(clusters or ["all clusters"])
    note(f"Made {name} in {place}, with {access} access to {scope}.")
    if claimant:
        note(f"It may claim from {_terms(claimant)}.")
    note("The secret is not shown again. Clients read it from PODSTOW_TOKEN.")


@app.command("list")
def list_tokens(output: Output = "table") -> None:
    """Show every token, revoked ones too. No secret is stored, so none is shown."""
    from ledger.audit.paging import timestamp
    from ledger.store.tokens import Token, read_tokens
    from podstow.cli.output.report import Report
    from podstow.cli.output.words import moment

    with _database() as database:
        tokens = read_tokens(database)

    def item(token: Token) -> dict[str, object]:
        return {
            "name": token.name,
            "access": token.access,
            "clusters": None if token.clusters is None else sorted(token.clusters),
            "created": timestamp(token.created_at),
            "revoked": token.revoked_at and timestamp(token.revoked_at),
            "claims": token.claimant
            and {
                "pools": token.claimant.pools,
                "namespaces": token.claimant.namespaces,
                "max_pods": token.claimant.max_pods,
                "max_ttl_seconds": token.claimant.max_ttl and token.claimant.max_ttl.total_seconds(),
            },
        }

    def row(token: Token) -> list[str]:
        times = [moment(timestamp(time)) if time else "" for time in (token.created_at, token.revoked_at)]
        access = f"claim from {_terms(token.claimant)}" if token.claimant else token.access
        return [token.name, access, ", ".join(sorted(token.clusters or ["(all)"])), *times]

    if output == "json":
        write_json({"items": [item(token) for token in tokens], "next": None})
    elif tokens:
        report = Report(all_rows=True)
        report.table(["Token", "Access", "Clusters", "Made (UTC)", "Revoked (UTC)"], tokens, row)
        report.show()
    else:
        write("No token has been made, so the API serves only programs on its own machine.\n")


@app.command()
def revoke(name: Name) -> None:
    """Stop a token from working, within a second. Revoking the last one leaves the service closed."""
    from ledger.store.tokens import revoke_token

    _check_name("NAME", name)
    with _database() as database:
        if not revoke_token(database, name):
            raise Failure(f"NAME: there is no token named {name}. See `podstow token list`.", BAD_INPUT)
    write(f"Revoked {name}.\n")


def _claimant(
    name: str, pools: list[str], namespaces: list[str], max_pods: int | None, max_ttl: str | None
) -> "Claimant":
    from pydantic import TypeAdapter, ValidationError

    from models.claimants import Claimant
    from models.manifests import fields
    from models.moments import is_age, parse_moment

    def checked(option: str, text: str, shape: Any, what: str) -> str:
        with suppress(ValidationError):
            if TypeAdapter(shape).validate_python(text):
                return text
        raise Failure(f"{option}: {text!r} cannot be the name of a {what}", BAD_INPUT)

    def full_name(pool: str) -> str:
        namespace, slash, bare = pool.rpartition("/")
        if namespaces and not slash:
            message = "--namespace grants all the pools there, and does not say where this one is"
            raise Failure(f"--pool: write {pool} as NAMESPACE/NAME. {message}.", BAD_INPUT)
        namespace = checked("--pool", namespace, fields.NamespaceName, "namespace") if slash else "default"
        return f"{namespace}/{checked('--pool', bare, fields.Name, 'pool')}"

    if not pools and not namespaces:
        raise Failure(
            "Say what it may claim from, with --pool NAMESPACE/NAME or --namespace NAME.", BAD_INPUT
        )
    ttl = None
    if max_ttl is not None:
        with suppress(ValueError):
            now = datetime.now(UTC)
            ttl = now - parse_moment(max_ttl, now) if is_age(max_ttl) and "-" not in max_ttl else None
        if not ttl:
            raise Failure("--max-ttl: expected a duration with its unit, such as 90s, 30m or 2d", BAD_INPUT)
    whole = {checked("--namespace", each, fields.NamespaceName, "namespace") for each in namespaces}
    return Claimant(name, tuple(sorted(set(map(full_name, pools)))), tuple(sorted(whole)), max_pods, ttl)


def _terms(claimant: "Claimant") -> str:
    pods = [f"max pods {claimant.max_pods:,}"] if claimant.max_pods else []
    ttl = [f"max ttl {claimant.max_ttl.total_seconds():,.0f} s"] if claimant.max_ttl else []
    return "; ".join([claimant.reach, *pods, *ttl])


def _check_name(argument: str, name: str) -> None:
    from tasks.intake import is_cluster_name

    if not is_cluster_name(name):
        rule = "must be 1 to 253 letters, digits, '.', '_' or '-', and begin with a letter or digit"
        raise Failure(f"{argument}: {rule}", BAD_INPUT)


@contextmanager
def _database(may_create: bool = False) -> Iterator["Database"]:
    from pathlib import Path

    from ledger.db.database import UNAVAILABLE, Database, cause_of
    from ledger.db.schema import migrate, require_current
    from worker.settings import load_settings

    settings = load_settings()
    database = Database(settings.database_url)
    try:
        # In the wrong folder, a new and empty file would say that the service has no tokens.
        if database.is_sqlite and not may_create and not Path(str(database.url.database)).exists():
            raise Failure(f"PODSTOW_DATABASE_URL: there is no file {database.url.database}", BAD_INPUT)
        # As with `serve`, a shared database is migrated only when its operator says so.
        if database.is_sqlite and not settings.redis_url:
            migrate(database)
        else:
            require_current(database)
        yield database
    except UNAVAILABLE as error:
        raise Failure(f"The database is unavailable: {cause_of(error)}") from None
    finally:
        database.dispose()
