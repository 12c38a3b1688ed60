"""One reading of a live cluster, as the input of a plan."""

import asyncio
from collections.abc import Collection
from http import HTTPStatus
from pathlib import Path

from msgspec.structs import replace

from bridge.kube.client import KubeApi, KubeError, connect
from bridge.kube.kinds import READ, Object, name_of
from bridge.kube.watching import list_objects, served
from bridge.sync.reading import Reading
from models.batches import Changes
from models.errors import InputError, Problem
from models.headroom import CapacityBuffer
from models.manifests.limits import Limits
from models.manifests.reader import Reader
from models.manifests.shapes import Invalid
from models.records import Pod, Record, Workload
from models.specs import Pace
from models.warnings import Warnings


class _LenientReader(Reader):
    """Skips what it cannot read, since a user may have no right to mend another team's object."""

    def __init__(self, profiles: Collection[str], limits: Limits) -> None:
        super().__init__(profiles, limits)
        self.unread = Warnings()

    def _apply(self, kind: str, raw: Object) -> None:
        try:
            super()._apply(kind, raw)
        except Invalid as error:
            outcome = "is left out"
            # Without it, a node would look emptier than it is.
            if stand_in := Reading().stand_in(kind, raw):
                super()._apply(kind, stand_in)
                outcome = "takes no pods" if kind == "Node" else "is counted in part"
            for field, message in error.faults:
                cause = Problem(field=field, message=message)
                self.unread.add(f"cannot be read, and {outcome}: {cause}", f"{kind} {name_of(raw)}")


def read_cluster(kubeconfig: Path, context: str | None, profiles: Collection[str], limits: Limits) -> Changes:
    """Raises InputError if access is refused, and KubeError if the API server fails."""
    reader = _LenientReader(profiles, limits)

    async def read() -> None:
        async with connect(kubeconfig, context, read_only=True) as kube:
            await _read_kinds(kube, reader, str(kubeconfig))

    asyncio.run(read())
    changes = reader.changes()
    return replace(changes, warnings=reader.unread.lines() + changes.warnings)


async def _read_kinds(kube: KubeApi, reader: _LenientReader, source: str) -> None:
    forbidden = []
    for resource in READ.values():
        try:
            if found := await served(kube, resource):
                objects, _ = await list_objects(kube, found)
                reader.read(kube.server, objects.values())
        except KubeError as error:
            if error.status == HTTPStatus.UNAUTHORIZED:
                message = f"{kube.server} does not accept these credentials"
                raise InputError([Problem(source, message=message)]) from None
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            name = f"{resource.plural}.{resource.group}".removesuffix(".")
            if resource.cost_of_doing_without:
                reader.unread.add("this user may not list them, so the plan may break their rules", name)
            else:
                forbidden.append(name)
    if forbidden:
        message = (
            f"this user may not list {', '.join(sorted(forbidden))} in all namespaces. "
            "A plan without them could be wrong. The ClusterRole podstow-read in deploy/ grants them."
        )
        raise InputError([Problem(source, message=message)])


def without_new_pods(live: Changes) -> Changes:
    """A live workload's controller has made its pods. Those it lacks, as for a quota, are not coming."""
    scales = {(each.kind, each.name): each.replicas for each in live.apply if isinstance(each, Workload)}

    def idle(record: Record) -> Record:
        if isinstance(record, CapacityBuffer) and record.percentage:
            # Its share is of the workload as it really is.
            share = Pace(record.percentage).of(scales.get(record.source_key, 0))
            return replace(record, replicas=max(record.replicas or 0, share))
        return replace(record, replicas=0) if isinstance(record, Workload) else record

    return replace(live, apply=tuple(map(idle, live.apply)))


def overlaid(live: Changes, files: Changes) -> Changes:
    """The cluster as it would be with the files' objects applied, and their deletions made."""
    replaced = {(each.kind, each.name) for each in files.apply}
    replaced |= {(each.kind, each.name) for each in files.delete}
    kept = [each for each in live.apply if (each.kind, each.name) not in replaced]
    specs = {each.spec: live.specs[each.spec] for each in kept if isinstance(each, Pod)}
    return Changes(
        apply=(*kept, *files.apply), warnings=live.warnings + files.warnings, specs=specs | files.specs
    )
