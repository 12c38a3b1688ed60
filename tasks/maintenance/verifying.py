"""Checks that what is stored of a cluster keeps Podstow's promises."""

from collections.abc import Callable, Iterator

import msgspec
from sqlalchemy import Connection

from ledger.db.database import Database
from ledger.integrity import checks
from ledger.integrity.checksums import failed_checksums
from ledger.integrity.recorded import long_read
from ledger.store.history import Head, oldest_revision, read_head
from ledger.store.rows import read_records
from ledger.store.specs import read_specs, spec_digests
from models.batches import Event
from models.records import BatchSandbox, OpenRequest, Record
from models.specs import PodSpec
from scheduler.config import Config
from scheduler.invariants import InvariantChecker
from scheduler.placement.filters.resources import NodeResourcesFit


def breaches(database: Database, cluster: str, config: Config, *, drained: bool = False) -> list[str]:
    """Raises LookupError if there is no such cluster. With `drained`, an unfinished request is a breach."""
    with long_read(database) as connection:
        if (head := read_head(connection, cluster)) is None:
            raise LookupError(cluster)
        try:
            return list(_breaches(connection, head, config, drained))
        except msgspec.MsgspecError as error:
            return [f"a stored record cannot be read: {error}"]


def accounted_for(config: Config | None) -> Callable[[str], bool]:
    """Whether no profile ignores a resource. Of an unknown configuration, any extended one may be ignored."""
    if config is None:
        return lambda resource: "/" not in resource
    filters = (each for profile in config.profiles.values() for each in profile.filters)
    sizers = [each for each in filters if isinstance(each, NodeResourcesFit)]
    return lambda resource: all(each.counts(resource) for each in sizers)


def _breaches(connection: Connection, head: Head, config: Config, drained: bool) -> Iterator[str]:
    specs: dict[str, PodSpec] = {}
    checker = InvariantChecker(specs, accounted_for(config))
    current = oldest = oldest_revision(connection, head.cluster_id)
    if oldest:
        records = list(read_records(connection, head.cluster_id, oldest))
        specs.update(read_specs(connection, spec_digests(records)))
        for name in failed_checksums(connection, head.cluster_id, records):
            yield f"revision {oldest}: {name} is not as pruning left it"
        for record in records:
            found = checker.see(Event("kept", record.kind, record.name, record))
            yield from (f"revision {oldest}: {breach}" for breach in found)
    expected = 0
    for page in checks.event_pages(connection, head.cluster_id, oldest):
        specs.update(
            read_specs(connection, spec_digests(event.record for _, _, event in page) - specs.keys())
        )
        for revision, position, event in page:
            if revision != current:
                yield from (f"revision {current}: {breach}" for breach in checker.end_batch())
                current, expected = revision, 0
            if position != expected:
                yield f"revision {revision}: event {expected} is missing"
            expected = position + 1
            yield from (f"revision {revision}: {breach}" for breach in checker.see(event))
    yield from (f"revision {current}: {breach}" for breach in checker.end_batch())

    stored = {(record.kind, record.name): record for record in read_records(connection, head.cluster_id)}
    yield from _differences(stored, checker.records)
    held = {
        (each.name, pod) for each in stored.values() if isinstance(each, BatchSandbox) for pod in each.pods
    }
    for sandbox, pod in sorted(held ^ checks.present_allocations(connection, head.cluster_id)):
        yield f"the allocations table and sandbox {sandbox} disagree about pod {pod}"
    yield from checks.overlaps(connection, head.cluster_id)
    waiting = {each.name for each in stored.values() if isinstance(each, OpenRequest)}
    yield from checks.request_breaches(
        connection, head.cluster_id, head.version.revision, waiting, drained=drained, oldest=oldest
    )


def _differences(
    stored: dict[tuple[str, str], Record], replayed: dict[tuple[str, str], Record]
) -> Iterator[str]:
    for key in sorted(stored.keys() | replayed.keys()):
        ours, theirs = stored.get(key), replayed.get(key)
        if ours is None or theirs is None:
            yield f"{' '.join(key)} is only in the {'events' if ours is None else 'tables'}"
        elif ours != theirs:
            # The names of the fields alone: a template's values may be secret.
            fields = [name for name in ours.__struct_fields__ if getattr(ours, name) != getattr(theirs, name)]
            yield f"{' '.join(key)} differs between the tables and the events in {', '.join(fields)}"
