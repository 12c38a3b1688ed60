"""Pod specs, each stored once under its digest and shared by all clusters."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec
from sqlalchemy import Connection

from ledger.db.database import each_to_json
from ledger.db.statements import select_keys, slices
from ledger.db.writes import together
from models import tables
from models.records import Pod, Record
from models.specs import PodSpec

_decode = msgspec.json.Decoder(PodSpec).decode


def store_specs(connection: Connection, specs: Mapping[str, PodSpec]) -> None:
    # In one order everywhere, or two writers of the same new specs could deadlock.
    for digests in slices(sorted(specs)):
        ordered = [specs[digest] for digest in digests]
        columns: dict[str, Sequence[object]] = {
            "digest": list(digests),
            "namespace": [spec.namespace for spec in ordered],
            "cpu": [spec.requests.get("cpu", 0) for spec in ordered],
            "memory": [spec.requests.get("memory", 0) for spec in ordered],
            "requests": each_to_json([spec.requests for spec in ordered]),
            "labels": each_to_json([spec.labels for spec in ordered]),
            "spec": each_to_json(ordered),
        }
        with together(connection) as writes:
            writes.insert(tables.specs, {}, columns, "ON CONFLICT DO NOTHING")


def spec_digests(records: Iterable[Record | None]) -> set[str]:
    return {record.spec for record in records if isinstance(record, Pod)}


def read_specs(connection: Connection, digests: Iterable[str]) -> dict[str, PodSpec]:
    wanted = sorted(digests)
    rows = select_keys(connection, "SELECT digest, CAST(spec AS text) FROM specs", "digest", wanted)
    return {digest: _decode(spec) for digest, spec in rows}
