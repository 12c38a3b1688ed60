import atexit
import gc
from collections.abc import Collection
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from models.collector import collector_paused, settle_collector
from podstow.cli import options
from podstow.cli.exits import BAD_INPUT, Failure

if TYPE_CHECKING:
    from models.batches import Changes

_Release = tuple["Changes", set[tuple[str, str]]]  # as `read_release` gives it


def plan(
    files: options.Files = None,
    catalogs: options.Catalogs = None,
    # No default from KUBECONFIG: a cluster is read only when it is named.
    kubeconfig: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read this live cluster, with any FILE applied on top."),
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="The kubeconfig's context, if not its current one.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="How nodes are scored, such as default or classic.")
    ] = None,
    packer: Annotated[
        Literal["cost", "classic"] | None, typer.Option(help="How new nodes are chosen.")
    ] = None,
    allocator: Annotated[
        Literal["spread", "packed"] | None, typer.Option(help="How warm pods go to sandboxes.")
    ] = None,
    effort: Annotated[
        float | None,
        typer.Option(
            metavar="0.1..20", help="How long the cost packer searches. More is slower, and may be cheaper."
        ),
    ] = None,
    repack: Annotated[
        bool, typer.Option("--repack", help="Compare a running cluster's cost with its pods packed afresh.")
    ] = False,
    consolidation: Annotated[
        options.ConsolidationMode | None,
        typer.Option(
            case_sensitive=False, help="List the moves that would pay; Act also makes them in the plan."
        ),
    ] = None,
    eviction_cost: Annotated[
        float | None,
        typer.Option(
            metavar="AMOUNT",
            parser=options.eviction_cost,
            help="What one eviction counts as, in the catalog's currency.",
        ),
    ] = None,
    hpa: Annotated[
        Literal["Min", "Max"] | None,
        typer.Option(
            case_sensitive=False, help="Which end of a HorizontalPodAutoscaler's range to plan for."
        ),
    ] = None,
    surge: Annotated[bool, typer.Option("--surge", help="Add the extra pods of each rollout.")] = False,
    config_file: options.ConfigFile = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show how each node fared for each pod.")
    ] = False,
    strict: options.Strict = False,
    output: Annotated[
        Literal["table", "json", "csv", "markdown"],
        typer.Option("--output", "-o", case_sensitive=False, help="The format."),
    ] = "table",
    all_rows: options.AllRows = False,
    bases: Annotated[
        list[str] | None,
        typer.Option("--base", metavar="FILE", help="Show what the FILEs cost when applied over this."),
    ] = None,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="The FILEs stand in place of --base, so what they lack is deleted."),
    ] = False,
    max_increase: Annotated[
        float | None,
        typer.Option(
            metavar="HOURLY", parser=options.price_change, help="Exit 1 if the price rises by more than this."
        ),
    ] = None,
    preemption: options.Preemption = None,
) -> None:
    """Decide where pods go and which nodes to buy. Stores nothing."""
    # Not typer's own range, which lets "nan" through.
    if effort is not None and not 0.1 <= effort <= 20:
        raise typer.BadParameter(f"{effort:g} is not from 0.1 to 20", param_hint="--effort")
    if context is not None and kubeconfig is None:
        raise typer.BadParameter("it needs --kubeconfig FILE", param_hint="--context")
    gated = max_increase is not None
    if replace and not bases:
        raise typer.BadParameter("it needs --base FILE", param_hint="--replace")
    if gated and not (bases or kubeconfig):
        raise typer.BadParameter("it needs --base FILE or --kubeconfig FILE", param_hint="--max-increase")
    if bases or gated:
        _check_comparison(files, bases, catalogs, moves=repack or consolidation not in (None, "Never"))
    # Nearly all that a plan allocates lives to the end, so the last collection would find little.
    atexit.register(gc.freeze)

    with collector_paused():
        from models.manifests import read_release
        from models.manifests.limits import read_limits
        from models.records import InstanceType
        from podstow.cli.files import read_sources
        from podstow.cli.outcome import show_diff, show_moves, show_repack, show_result
        from podstow.cli.output.progress import Progress
        from podstow.cli.output.words import count
        from scheduler.engine import simulate
        from scheduler.framework.cycle import Forbidden
        from scheduler.state import ClusterState
        from tasks.config import load_config

        settle_collector()

    config = load_config(config_file)
    if profile is not None and profile not in config.profiles:
        known = ", ".join(config.profiles)
        raise Failure(f"--profile: there is no profile {profile!r}. Choose from {known}.", BAD_INPUT)
    read = partial(read_release, profiles=config.profiles, limits=read_limits(), kinds=config.workload_kinds)
    with_flags = partial(
        _with_settings,
        profile=profile,
        packer=packer,
        allocator=allocator,
        pack_effort=effort,
        consolidation=consolidation,
        eviction_cost=eviction_cost,
        preemption=preemption,
        hpa_replicas=hpa,
        rollout_surge=surge or None,
    )
    sources = read_sources(files, catalogs) if files or catalogs or not kubeconfig else []
    with Progress(f"Reading {count(len(sources), 'file')}") as progress:
        changes, uncounted = read(sources)
        live = base = None
        if kubeconfig:
            progress.stage("Reading the cluster")
            live = _live_cluster(kubeconfig, context, config.profiles, repack=repack)
        if bases or gated or (live and files and not repack and not _moves_pods(with_flags(changes))):
            of_base = [each for each in sources if each.catalog] + (
                read_sources(bases, None) if bases else []
            )
            base, changes = _both_sides(live, read(of_base), (changes, uncounted), replace=replace)
            if gated and not any(type(each) is InstanceType for each in changes.apply):
                raise Failure(
                    "--max-increase needs prices: add --catalog, or InstanceType objects.", BAD_INPUT
                )
        elif live:
            from bridge.kube.dump import overlaid

            changes = overlaid(live, changes)
        progress.stage(f"Planning {count(len(changes.apply), 'object')}")
        changes = with_flags(changes)
        moving = _moves_pods(changes)
        try:
            if base:
                from scheduler.comparison.diff import compare

                diff = compare(with_flags(base), changes, datetime.now(UTC), config, explain=explain)
            elif repack:
                from scheduler.disruption.repack import comparison

                compared = comparison.repack(changes, datetime.now(UTC), config, explain=explain)
            elif moving:
                from scheduler.disruption.repack.rehearsal import consolidate

                moved = consolidate(changes, datetime.now(UTC), config, explain=explain)
            else:
                result = simulate(ClusterState(), changes, datetime.now(UTC), config, explain=explain)
        except Forbidden as error:
            raise Failure(str(error), BAD_INPUT) from None
    if base:
        show_diff(diff, output, all_rows=all_rows, strict=strict, max_increase=max_increase)
    elif repack:
        show_repack(compared, output, all_rows=all_rows, strict=strict)
    elif moving:
        show_moves(moved, output, all_rows=all_rows, strict=strict)
    else:
        show_result(result, output, all_rows=all_rows, strict=strict)


def _check_comparison(
    files: list[str] | None, bases: list[str] | None, catalogs: list[str] | None, *, moves: bool
) -> None:
    if not files:
        raise Failure("Name the FILEs of the change, as in: podstow plan new.yaml --base old.yaml", BAD_INPUT)
    if moves:
        raise Failure("A comparison moves no running pod: leave out --repack and --consolidation.", BAD_INPUT)
    if "-" in (bases or ()) and "-" in (*files, *(catalogs or ())):
        raise typer.BadParameter("standard input can be read only once", param_hint="--base")


def _moves_pods(changes: "Changes") -> bool:
    from models.records import Cluster

    return any(type(each) is Cluster and each.consolidation != "Never" for each in changes.apply)


def _both_sides(
    live: "Changes | None", base: _Release, files: _Release, *, replace: bool
) -> tuple["Changes", "Changes"]:
    from scheduler.comparison.overlay import overlay, replacing

    before = overlay(live, *base) if live else base[0]
    if not replace:
        return before, overlay(before, *files)
    return before, replacing(live, base[0], *files) if live else files[0]


def _live_cluster(
    kubeconfig: Path, context: str | None, profiles: Collection[str], *, repack: bool
) -> "Changes":
    from bridge.kube import dump
    from bridge.kube.client import KubeError
    from models.errors import printable
    from models.manifests.limits import read_limits

    try:
        live = dump.read_cluster(kubeconfig, context, profiles, read_limits())
    except KubeError as error:
        raise Failure(printable(f"The cluster could not be read: {error}")) from None
    # A repack makes no pods anyway, and warns of workloads that want some and have none.
    return live if repack else dump.without_new_pods(live)


def _with_settings(changes: "Changes", **flags: str | float | None) -> "Changes":
    """The flags that were given win over the input's Cluster, whose other settings stand."""
    from msgspec.structs import replace

    from models.records import SETTINGS_NAME, Cluster

    given = {name: value for name, value in flags.items() if value is not None}
    if not given:
        return changes
    stated = [record for record in changes.apply if isinstance(record, Cluster)]
    others = [record for record in changes.apply if not isinstance(record, Cluster)]
    settings = replace(stated[-1] if stated else Cluster(SETTINGS_NAME), **given)
    return replace(changes, apply=(settings, *others))
