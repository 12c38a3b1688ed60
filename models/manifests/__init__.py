"""The edge: users' manifests and catalogs in, one valid request's Changes out.

Everything here raises InputError, with all the problems found, when anything is wrong.
"""

from collections.abc import Collection, Iterable
from typing import Any

from models.batches import Changes, Reference
from models.collector import collector_paused
from models.errors import InputError, Problem
from models.manifests.documents import Source, documents, encode_json
from models.manifests.kinds import read_reference
from models.manifests.limits import DEFAULT_LIMITS, Limits
from models.manifests.reader import Reader
from models.manifests.shapes import Invalid
from models.manifests.yaml_documents import Unreadable
from models.warnings import fails_strict
from models.workloads import OperatorKind

__all__ = [
    "Limits",
    "Source",
    "fails_strict",
    "parse_changes",
    "read_changes",
    "read_release",
    "reference",
    "request_body",
]


def read_changes(
    sources: Iterable[Source],
    *,
    profiles: Collection[str],
    limits: Limits = DEFAULT_LIMITS,
    kinds: Iterable[OperatorKind] = (),
) -> Changes:
    """Read YAML, JSON and CSV catalogs as one request."""
    return _read_sources(Reader(profiles, limits, kinds=kinds), sources, limits)


def read_release(
    sources: Iterable[Source],
    *,
    profiles: Collection[str],
    limits: Limits = DEFAULT_LIMITS,
    kinds: Iterable[OperatorKind] = (),
) -> tuple[Changes, set[tuple[str, str]]]:
    """As `read_changes`, with the kind and name of each workload that states no replicas."""
    reader = Reader(profiles, limits, kinds=kinds)
    return _read_sources(reader, sources, limits), reader.uncounted


@collector_paused()
def parse_changes(
    documents: list[Any],
    *,
    profiles: Collection[str],
    source: str = "request",
    limits: Limits = DEFAULT_LIMITS,
    kinds: Iterable[OperatorKind] = (),
) -> Changes:
    """Read documents that are already decoded."""
    reader = Reader(profiles, limits, kinds=kinds)
    reader.read(source, documents)
    return reader.changes()


def request_body(
    sources: Iterable[Source], *, profiles: Collection[str] | None = None, limits: Limits = DEFAULT_LIMITS
) -> bytes:
    """The JSON to post for these sources. They are validated here, so that errors name the user's files."""
    reader = Reader(profiles, limits, keep_manifests=True)
    changes = _read_sources(reader, sources, limits)
    try:
        return encode_json({"apply": reader.manifests, "delete": changes.delete})
    except UnicodeEncodeError:
        raise InputError([Problem(message="the manifests hold half of a surrogate pair")]) from None


def reference(kind: str, name: str, namespace: str | None = None) -> Reference:
    """The kind may be in any case, plural or kubectl's short name, and the name may be "namespace/name"."""
    try:
        return read_reference({"kind": kind, "name": name, "namespace": namespace})
    except Invalid as error:
        raise InputError(Problem(field=field, message=message) for field, message in error.faults) from None


@collector_paused()
def _read_sources(reader: Reader, sources: Iterable[Source], limits: Limits) -> Changes:
    size_bytes, manifests = 0, []
    for source in sources:
        size_bytes += len(source.data)
        if size_bytes > limits.size_bytes:
            message = f"the input is over {limits.size_bytes:,} bytes (PODSTOW_MAX_BODY_MIB)"
            raise InputError([Problem(source.name, message=message)])
        earlier = reader.objects
        try:
            reader.read(source.name, documents(source, limits))
        except Unreadable as error:
            reader.refuse(Problem(source.name, error.place, message=str(error)))
        if not source.is_catalog:
            manifests.append((source.name, reader.objects - earlier))
    reader.warn_if_empty(manifests)
    return reader.changes()
