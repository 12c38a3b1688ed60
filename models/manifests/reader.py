"""From documents to one request's Changes, or to its problems."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import replace

from models import records
from models.batches import Changes, Reference
from models.errors import InputError, Problem
from models.kinds import KINDS, OUR_VERSION
from models.manifests.documents import LazyItems
from models.manifests.kinds import group_of, is_read, likely_kind, our_name, read_reference, shape_of
from models.manifests.limits import Limits
from models.manifests.pods import PodReader
from models.manifests.shapes import Invalid, Notes, validate
from models.manifests.trimming import holds_pod_template, outline, trimmed
from models.manifests.workload_kinds import read_workload, row_of, with_operators_kinds
from models.spelling import hint, shorten
from models.warnings import Warnings
from models.workloads import UNNAMED, CustomWorkload, OperatorKind

_MOST_PROBLEMS = 50
_LONGEST_PREFIX = 58  # the API server leaves room for five letters in 63
# The kinds that are counted by spec.replicas.
_REPLICATED = (
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "Rollout",
    "LeaderWorkerSet",
    "SandboxWarmPool",
)
_ENVELOPE = ("apply", "delete")


class Reader:
    """Reads one request, which may come from several sources."""

    def __init__(
        self,
        profiles: Collection[str] | None,
        limits: Limits,
        *,
        keep_manifests: bool = False,
        kinds: Iterable[OperatorKind] = (),
    ) -> None:
        self._table = with_operators_kinds(kinds)
        self._unnamed = Counter[tuple[str, str]]()
        self._profiles = profiles
        self._limits = limits
        self._keep_manifests = keep_manifests
        self.manifests: list[
            dict[str, Any]
        ] = []  # if kept: what another reader needs to give the same Changes
        self.uncounted: set[tuple[str, str]] = set()  # the workloads that leave their replicas unsaid
        self._pods = PodReader()
        self._records: dict[tuple[str, str], records.Record] = {}
        self._deletions: dict[Reference, None] = {}
        self._warnings = Warnings()
        self._problems: list[Problem] = []
        self._source = ""
        self._objects = 0
        self._replicas = 0

    def read(self, source: str, documents: Iterable[Any]) -> None:
        self._source = source
        for number, document in enumerate(documents, 1):
            self._read_any(document, f"document {number}", 0)

    def refuse(self, problem: Problem) -> None:
        self._problems.append(problem)
        if len(self._problems) >= _MOST_PROBLEMS:
            self._stop(f"stopped after {_MOST_PROBLEMS} problems")

    @property
    def objects(self) -> int:
        """How many it has read so far."""
        return self._objects

    def warn_if_empty(self, sources: Collection[tuple[str, int]] | None = None) -> None:
        """An empty file is what a failed export leaves. Each source comes with its number of objects."""
        sources = sources or [(self._source, self._objects)]
        if not any(objects for _, objects in sources):
            for name in filter(None, dict(sources)):
                self._warnings.add("holds no objects", f"Source {name}")

    def changes(self) -> Changes:
        if self._problems:
            raise InputError(self._problems)
        applied = tuple(self._records.values())
        return Changes(
            apply=applied,
            delete=tuple(self._deletions),
            warnings=self._warnings.lines(),
            specs={each.spec: self._pods.specs[each.spec] for each in applied if type(each) is records.Pod},
        )

    def _stop(self, message: str) -> None:
        raise InputError([*self._problems, Problem(self._source, message=message)])

    def _fault(self, place: str, field: str, message: str) -> None:
        self.refuse(Problem(self._source, place, field, message))

    def _count_object(self) -> None:
        self._objects += 1
        self._check_room(0)

    def _check_room(self, coming: int) -> None:
        if self._objects + coming > self._limits.objects:
            self._stop(f"the request has more than {self._limits.objects:,} objects (PODSTOW_MAX_OBJECTS)")

    def _read_any(self, value: Any, place: str, depth: int) -> None:
        if isinstance(value, dict):
            kind = value.get("kind")
            if isinstance(kind, str) and kind.endswith("List") and (kind == "List" or "items" in value):
                self._read_list(value, place, depth)
            elif kind is None and ("apply" in value or "delete" in value):
                self._read_envelope(value, place, depth)
            elif value:
                self._read_object(value, place)
        elif isinstance(value, list | tuple | LazyItems):
            self._read_items(value, place, "", depth)
        elif value is not None:
            self._fault(place, "", "must be a manifest: a map with apiVersion, kind and metadata")

    def _read_items(
        self, items: Any, place: str, field: str, depth: int, implied: dict[str, Any] | None = None
    ) -> None:
        if depth >= self._limits.depth:
            self._stop(self._limits.too_deep)
        if not isinstance(items, list | tuple | LazyItems | None):
            self._fault(place, field, "must be a list")
            return
        self._check_room(len(items or ()))
        for number, item in enumerate(items or (), 1):
            if implied and isinstance(item, dict) and not item.get("kind"):
                item = item | implied
            self._read_any(item, f"{place}, item {number}", depth + 1)

    def _read_list(self, listing: dict[str, Any], place: str, depth: int) -> None:
        items = listing.get("items")
        if "items" not in listing:
            self._fault(place, "items", "is required")
        # The API server leaves these out of the items of a PodList and its like.
        kind = listing["kind"].removesuffix("List")
        implied = {"kind": kind, "apiVersion": listing.get("apiVersion")} if kind else None
        self._read_items(items, place, "items", depth, implied)

    def _read_envelope(self, envelope: dict[str, Any], place: str, depth: int) -> None:
        for key in envelope:
            if key not in _ENVELOPE:
                self._fault(place, shorten(str(key)), f"is not a field; {hint(str(key), _ENVELOPE)}")
        self._read_items(envelope.get("apply"), place, "apply", depth)
        deletions = envelope.get("delete")
        if not isinstance(deletions, list | tuple | None):
            self._fault(place, "delete", "must be a list")
            return
        self._check_room(len(deletions or ()))
        for index, deletion in enumerate(deletions or ()):
            self._count_object()
            try:
                self._deletions[read_reference(deletion, self._table)] = None
            except Invalid as error:
                for field, message in error.faults:
                    self._fault(place, f"delete[{index}].{field}".removesuffix("."), message)

    def _read_object(self, raw: dict[str, Any], place: str) -> None:
        self._count_object()
        kind, api_version = raw.get("kind"), raw.get("apiVersion") or ""
        try:
            if not kind or not isinstance(kind, str):
                raise Invalid(("kind", "must be text" if kind else "is required"))
            if not isinstance(api_version, str):
                raise Invalid(("apiVersion", "must be text"))
            if is_read(ours := our_name(kind, api_version), api_version) or row_of(
                self._table, kind, api_version
            ):
                self._apply(ours, raw)
            else:
                self._skip(kind, api_version, raw)
        except Invalid as error:
            described = place
            if isinstance(kind, str) and (name := _written_name(kind, raw)):
                described = f"{shorten(kind)} {name}"
            elif kind in ("Cluster", "Bridge"):  # these need no name
                described = kind
            for field, message in error.faults:
                self._fault(described, field, message)

    def _apply(self, kind: str, raw: dict[str, Any]) -> None:
        record, warnings = self._record(kind, raw)
        name = record.key[1] if isinstance(record, CustomWorkload) else record.name
        if kind in _REPLICATED and isinstance(spec := raw.get("spec"), dict) and spec.get("replicas") is None:
            self.uncounted.add((kind, name))
        key = record.kind, record.name
        earlier = self._records.get(key)
        self._records[key] = record
        if earlier is not None and earlier != record:
            warnings = [*warnings, "given more than once, with differences; the last one is used"]
        for warning in dict.fromkeys(warnings):
            self._warnings.add(warning, f"{kind} {name}")
        if self._keep_manifests:
            self.manifests.append(outline(raw) if isinstance(record, CustomWorkload) else trimmed(kind, raw))

    def _record(self, kind: str, raw: dict[str, Any]) -> tuple[records.Record, list[str]]:
        metadata, api_version = raw.get("metadata"), raw.get("apiVersion") or ""
        is_unnamed = isinstance(metadata, dict) and not metadata.get("name") and metadata.get("generateName")
        if is_unnamed and api_version != OUR_VERSION:
            return self._unnamed_record(kind, raw)
        if kind == "Pod":
            return self._pods.read(raw)
        record: records.Record
        notes = Notes()
        if not is_read(kind, api_version) and (row := row_of(self._table, kind, api_version)):
            record = read_workload(row, kind, raw, notes)
        else:
            record = validate(shape_of(kind), raw, notes).record()
        self._check(record)
        return record, notes.warnings

    def _unnamed_record(self, kind: str, raw: dict[str, Any]) -> tuple[records.Record, list[str]]:
        """The engine names it, since each sending makes another object."""
        if not isinstance(prefix := raw["metadata"]["generateName"], str):
            raise Invalid(("metadata.generateName", "must be text"))
        named = raw | {"metadata": raw["metadata"] | {"name": f"{prefix[:_LONGEST_PREFIX]}x"}}
        try:
            record, warnings = self._record(kind, named)
        except Invalid as error:
            renamed = {"metadata.name": "metadata.generateName"}
            raise Invalid(*((renamed.get(field, field), why) for field, why in error.faults)) from None
        self._unnamed[kind, record.name] += 1
        return replace(
            record, name=f"{record.name[:-1]}{UNNAMED}{self._unnamed[kind, record.name]}"
        ), warnings

    def _check(self, record: records.Record) -> None:
        if isinstance(record, records.Cluster):
            if self._profiles is not None and record.profile not in self._profiles:
                advice = hint(record.profile, self._profiles)
                raise Invalid(("spec.profile", f"{record.profile!r} is not a profile; {advice}"))
            return
        if isinstance(record, records.Workload | records.BatchSandbox):
            field, replicas = "spec.parallelism" if record.kind == "Job" else "spec.replicas", record.replicas
        elif isinstance(record, CustomWorkload):
            field, replicas = "spec", sum(each.replicas * each.size for each in record.pod_sets)
        elif isinstance(record, records.Pool):
            field, replicas = (
                "spec.capacitySpec",
                min(record.pool_max, max(record.pool_min, record.buffer_min)),
            )
        else:
            return
        if self._replicas + replicas > self._limits.replicas:
            message = f"takes the request past {self._limits.replicas:,} replicas (PODSTOW_MAX_REPLICAS)"
            raise Invalid((field, message))
        self._replicas += replicas

    def _skip(self, kind: str, api_version: str, raw: dict[str, Any]) -> None:
        name = _written_name(kind, raw)
        if not name and "items" in raw:
            raise Invalid(("kind", "is not read, though it has items; did you mean List?"))
        kind, api_version = shorten(kind), shorten(api_version)
        described = f"{kind} ({api_version})" if api_version else kind
        if likely := likely_kind(kind, api_version):
            self._warnings.add(
                f"{described} is not read; did you mean {likely}?", f"Object {name or 'with no name'}"
            )
        elif holds_pod_template(raw, group_of(api_version)):
            cure = "add the kind to workloadKinds in the configuration"
            self._warnings.add(
                f"{described} holds a pod template and is not read, so its pods are left out; {cure}",
                f"Object {name or 'with no name'}",
            )
            if self._keep_manifests:  # the service's configuration may have the kind
                self.manifests.append(outline(raw))
                return
        else:
            self._warnings.skip(described, name or "one with no name")
        if self._keep_manifests:
            # Its name is enough for the warning, and a Secret's data stays on the user's machine.
            self.manifests.append({"apiVersion": api_version, "kind": kind, "metadata": _identity(raw)})


def _identity(raw: dict[str, Any]) -> dict[str, str]:
    metadata = raw.get("metadata")
    if not isinstance(metadata, dict):
        return {}
    return {
        key: shorten(text)
        for key in ("namespace", "name")
        if isinstance(text := metadata.get(key), str) and text
    }


def _written_name(kind: str, raw: dict[str, Any]) -> str:
    """The name of an object that may not be valid."""
    identity = _identity(raw)
    if "name" not in identity:
        metadata = raw.get("metadata")
        if not (isinstance(metadata, dict) and isinstance(prefix := metadata.get("generateName"), str)):
            return ""
        identity["name"] = f"{shorten(prefix)}{UNNAMED}"
    if known := KINDS.get(kind):
        return (
            f"{identity.get('namespace', 'default')}/{identity['name']}"
            if known.namespaced
            else identity["name"]
        )
    return "/".join(identity.values())
