from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from podstow.cli import options
from podstow.cli.exits import BAD_INPUT, Failure
from podstow.cli.output.streams import write, write_json

if TYPE_CHECKING:
    from models.batches import Changes
    from models.simulations import Simulation
    from scheduler.config import Config
    from scheduler.simulation.running import Step, Terms

# Fixed, so that the same timeline always gives the same result.
_MONDAY = datetime(2026, 1, 5, tzinfo=UTC)


def _seconds(text: str, flag: str) -> float:
    from models.manifests.fields import duration

    try:
        seconds = duration(text).total_seconds()
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None
    if seconds > 86400:
        raise typer.BadParameter("must be at most 24h", param_hint=flag)
    return int(seconds) if seconds.is_integer() else seconds


def _moment(text: str) -> datetime:
    from models.moments import parse_moment

    try:
        moment = parse_moment(text, datetime.now(UTC))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if not 1970 <= moment.year < 9000:
        raise typer.BadParameter("must be from the year 1970 to 8999")
    return moment


def simulate(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TIMELINE] [FILE...]",
            help="Requests with their times, unless --cluster is given, and manifests to apply at the start.",
        ),
    ] = None,
    catalogs: options.Catalogs = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="NAME", help="Replay this cluster's pods from PODSTOW_DATABASE_URL.")
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(metavar="TIME", parser=_moment, help="With --cluster: a time, or an age such as 7d."),
    ] = None,
    start: Annotated[
        datetime | None,
        typer.Option(
            metavar="TIME", parser=_moment, help="When the timeline begins, if not on 2026-01-05, a Monday."
        ),
    ] = None,
    boot: Annotated[
        str, typer.Option(metavar="DURATION", help="From a node's launch until it runs pods.")
    ] = "60s",
    restart: Annotated[
        str, typer.Option(metavar="DURATION", help="From a pod's landing until it is ready.")
    ] = "30s",
    consolidation: Annotated[
        options.ConsolidationMode, typer.Option(case_sensitive=False, help="Whether pods are moved.")
    ] = "Act",
    eviction_cost: Annotated[
        list[float] | None,
        typer.Option(
            metavar="AMOUNT",
            parser=options.eviction_cost,
            help="What one eviction counts as. Repeat it to compare several.",
        ),
    ] = None,
    config_file: options.ConfigFile = None,
    output: Annotated[
        Literal["table", "json", "html"],
        typer.Option("--output", "-o", case_sensitive=False, help="The format."),
    ] = "table",
    preemption: options.Preemption = None,
) -> None:
    """Play pods coming and going through the engine, and add up the bill. Stores nothing."""
    from models.batches import Changes
    from models.manifests import read_changes
    from models.manifests.limits import read_limits
    from podstow.cli.files import read_sources
    from scheduler.simulation.running import Terms
    from tasks.config import load_config

    if cluster is None and since is not None:
        raise typer.BadParameter("it needs --cluster NAME", param_hint="--since")
    if cluster is not None and start is not None:
        raise typer.BadParameter("a recorded cluster starts at --since", param_hint="--start")
    if cluster is None and not files:
        raise Failure("Name a TIMELINE, or a recorded cluster with --cluster.", BAD_INPUT)
    timeline, *manifests = files if files and cluster is None else ["", *(files or ())]
    if timeline == "-" and "-" in (*manifests, *(catalogs or ())):
        raise Failure("Standard input can be read only once.", BAD_INPUT)
    terms = Terms(start or _MONDAY, _seconds(boot, "--boot"), _seconds(restart, "--restart"))
    costs: list[dict[str, Any]] = [{"eviction_cost": each} for each in dict.fromkeys(eviction_cost or ())]
    flags = {"consolidation": consolidation} | ({"preemption": preemption} if preemption else {})
    variants = [terms._replace(settings=flags | each) for each in costs or [{}]]
    config, given = load_config(config_file), Changes()
    if manifests or catalogs:
        given = read_changes(
            read_sources(manifests, catalogs),
            profiles=config.profiles,
            limits=read_limits(),
            kinds=config.workload_kinds,
        )
    if cluster is None:
        _show(_of_timeline(timeline, given, variants, config), output)
    else:
        _show(_of_cluster(cluster, since, given, variants, config), output)


def _of_timeline(
    name: str, given: "Changes", variants: list["Terms"], config: "Config"
) -> list["Simulation"]:
    from models.manifests.limits import read_limits
    from podstow.cli.files import read_file
    from podstow.cli.output.progress import Progress
    from scheduler.simulation.running import Step
    from scheduler.simulation.timeline import read_timeline

    with Progress("Reading the timeline"):
        steps = [Step(0, given), *read_timeline(read_file(name), config, read_limits())]
    return [_run(steps, steps[-1].at, terms, config) for terms in variants]


def _of_cluster(
    name: str, since: datetime | None, given: "Changes", variants: list["Terms"], config: "Config"
) -> list["Simulation"]:
    from ledger.audit.paging import timestamp
    from podstow.cli.database import opened
    from scheduler.simulation.recorded import Recorded
    from tasks.replay.periods import RecordedPeriod
    from tasks.replay.replaying import NotKept
    from worker.settings import load_settings

    runs: list[Simulation] = []
    with opened(load_settings().database_url, name) as (database, _), database.read() as connection:
        try:
            period = RecordedPeriod(connection, name, since)
        except NotKept as error:
            raise Failure(str(error), BAD_INPUT) from None
        for terms in variants:
            recorded = Recorded(given)
            run = _run(
                recorded.steps(period.batches()), period.seconds, terms._replace(start=period.since), config
            )
            runs.append({**recorded.beside(run), "since": timestamp(period.since)})
    return runs


def _run(steps: Iterable["Step"], seconds: float, terms: "Terms", config: "Config") -> "Simulation":
    from podstow.cli.output.progress import Progress
    from scheduler.framework.cycle import Forbidden
    from scheduler.simulation import running

    cost = terms.settings.get("eviction_cost")
    with Progress("Simulating" + ("" if cost is None else f" with an eviction cost of {cost:g}")) as progress:
        try:
            return running.simulate(steps, terms, config, lambda at: progress.reach(at / seconds))
        except Forbidden as error:
            raise Failure(str(error), BAD_INPUT) from None


def _show(runs: list["Simulation"], output: str) -> None:
    if output == "json":
        write_json(runs[0] if len(runs) == 1 else {"runs": runs})
    elif output == "html":
        from podstow.cli.output.simulation_page import page

        write(page(runs))
    else:
        from podstow.cli.output.simulation import simulation_report

        simulation_report(runs).show()
