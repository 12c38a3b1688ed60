"""The index of events: for each tag, the batches that have it and the positions within them.

A row for each tag and batch costs far less than an index entry for each tag and event. A pod's own
tag is left out where its row in `pods` names the event.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain
from typing import Any, Protocol
from zlib import crc32

from sqlalchemy import Connection

from ledger.db.statements import FIRST_ROWS, Statement, slices
from ledger.db.writes import Writes
from models.tables import event_tags

# A kind and a name for an object's own events, as in ("Node", "a"). The rest, such as ("node", "a") for the
# pods on it, are in lower case.
Tag = tuple[str, str]
Numbered = tuple[str, int, Iterable[int]]  # the first part of a tag, its number and its positions

_WHOLE_NUMBER = re.compile(r"[+-]?0*[0-9]{1,19}")
_HASH_BITS = 48
_ROWS_PER_READ = 128
_MISSES_BEFORE_NARROWING = 16
_TAG_ROWS = (
    "SELECT revision, positions FROM event_tags WHERE tag = :tag AND revision BETWEEN :first AND :last"
)
_POD_ROWS = """
    SELECT from_revision AS revision, CAST(event_position AS text) FROM pods
    WHERE cluster_id = :cluster AND name = :name AND from_revision BETWEEN :first AND :last
"""
_READS = {
    (in_pods, newest): Statement(f"{rows} ORDER BY revision {'DESC' if newest else 'ASC'} {FIRST_ROWS}")
    for in_pods, rows in ((False, _TAG_ROWS), (True, _POD_ROWS))
    for newest in (False, True)
}
# One probe of the index for each distinct tag, however many batches have it.
_FAMILY = Statement("""
    WITH RECURSIVE family (tag, number) AS (
        SELECT (SELECT tag FROM event_tags WHERE tag >= :first ORDER BY tag LIMIT 1), 1
        UNION ALL
        SELECT (SELECT tag FROM event_tags WHERE tag > family.tag ORDER BY tag LIMIT 1), number + 1
        FROM family WHERE tag <= :last AND number < :limit
    )
    SELECT tag FROM family WHERE tag <= :last
""")
_SIZES = Statement(f"""
    SELECT revision, position, count FROM event_chunks
    WHERE cluster_id = :cluster AND revision BETWEEN :first AND :last
    ORDER BY revision, position {FIRST_ROWS}
""")
_LAST_CHUNK = Statement("""
    SELECT position + count FROM event_chunks WHERE cluster_id = :cluster AND revision = :revision
    ORDER BY position DESC LIMIT 1
""")


def outset_tag(kind: str, name: str) -> Tag:
    """Marks where a node began or took a bought one's place, and where a sandbox began or changed pool."""
    return "outset", f"{kind} {name}"


def tag_number(cluster_id: int, tag: Tag) -> int:
    """A 64-bit hash. Its first 16 bits keep related tags together in the index.

    The values of one label are a family, and so are the sets of keys: `Scope.family` lists them. Other
    names begin alike if they differ only after their last dash, and so share index pages.
    """
    facet, name = tag
    text = f"{cluster_id} {facet} {name}".encode()
    if facet in ("label", "label keys"):
        return _family_start(cluster_id, name.partition("=")[0] if facet == "label" else "") + _hash(text)
    return ((crc32(text.rpartition(b"-")[0] or text) & 0x7FFF) << _HASH_BITS) + _hash(text)


def _family_start(cluster_id: int, key: str) -> int:
    """Below zero, where no other tags are."""
    return (crc32(f"{cluster_id} {key}".encode()) & 0x7FFF) - 0x8000 << _HASH_BITS


def _hash(text: bytes) -> int:
    return int.from_bytes(blake2b(text, digest_size=_HASH_BITS // 8).digest())


def write_tags(
    writes: Writes, cluster_id: int, revision: int, tagged: Mapping[Tag, list[int]]
) -> list[Numbered]:
    """Gives what it wrote."""
    written: list[Numbered] = []
    texts = []
    labels: defaultdict[str, dict[str, list[int]]] = defaultdict(dict)
    events = 0
    for tag, positions in tagged.items():
        if tag[0] == "label":
            key, _, value = tag[1].partition("=")
            labels[key][value] = positions
            continue
        written.append((tag[0], tag_number(cluster_id, tag), positions))
        texts.append(_spell(positions))
        if tag[0] == "type":
            events += len(positions)
    for key, values in labels.items():
        # As `tag_number`, with what the values share worked out once.
        start, prefix = _family_start(cluster_id, key), f"{cluster_id} label {key}="
        written += [("label", start + _hash((prefix + value).encode()), at) for value, at in values.items()]
        texts += map(_spell, values.values())
        written.append(("label key", tag_number(cluster_id, ("label key", key)), chain(*values.values())))
        texts.append(_spell_key(values))
    for keys, positions in _key_sets(labels, events).items():
        written.append(("label keys", tag_number(cluster_id, ("label keys", keys)), positions))
        texts.append(_spell(positions))
    shared = {"cluster_id": cluster_id, "revision": revision}
    for some, some_texts in zip(slices(written), slices(texts), strict=True):
        writes.insert(event_tags, shared, {"tag": [each[1] for each in some], "positions": some_texts})
    return written


def _spell_key(values: Mapping[str, list[int]]) -> str:
    """A label is also found by its key alone. A value that `<` and `>` can compare stands in the row."""
    numbers = dict.fromkeys(sorted(filter(_WHOLE_NUMBER.fullmatch, values)))
    others = [each for value, positions in values.items() if value not in numbers for each in positions]
    parts = [f"{_spell(values[number])}={number}" for number in numbers]
    return " ".join([_spell(others), *parts] if others else parts)


def _key_sets(labels: Mapping[str, Mapping[str, list[int]]], events: int) -> dict[str, list[int]]:
    """The events by all the label keys that they have, which is how those without a key are found."""
    keys_at: list[list[str]] = [[] for _ in range(events)]
    for key in sorted(labels):
        for position in set(chain.from_iterable(labels[key].values())):
            keys_at[position].append(key)
    found: defaultdict[str, list[int]] = defaultdict(list)
    for position, keys in enumerate(map(" ".join, keys_at)):
        found[keys].append(position)
    return found


def _spell(positions: list[int]) -> str:
    """As runs, such as "0-63,70"."""
    if len(positions) == 1:
        return str(positions[0])
    ordered = sorted(set(positions))
    if len(ordered) == 2 and ordered[1] > ordered[0] + 1:
        return f"{ordered[0]},{ordered[1]}"
    if ordered[-1] - ordered[0] == len(ordered) - 1:
        return _run(ordered[0], ordered[-1])
    runs, first, last = [], ordered[0], ordered[0]
    for position in ordered[1:]:
        if position > last + 1:
            runs.append(_run(first, last))
            first = position
        last = position
    return ",".join([*runs, _run(first, last)])


def _run(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def read_positions(text: str, admits: Callable[[int], bool] | None = None) -> set[int]:
    found: set[int] = set()
    for part in text.split():
        runs, _, number = part.partition("=")
        if admits is None or (number and admits(int(number))):
            for run in runs.split(","):
                first, _, last = run.partition("-")
                found.update(range(int(first), int(last or first) + 1))
    return found


@dataclass(frozen=True, slots=True)
class Scope:
    """A cluster's events up to a revision."""

    connection: Connection
    cluster_id: int
    last: int

    def family(self, key: str, limit: int) -> list[int]:
        """The tags of a label's values or, for no key, of the sets of keys. Others may be among them."""
        start = _family_start(self.cluster_id, key)
        found = _FAMILY.run(self.connection, first=start, last=start + 2**_HASH_BITS - 1, limit=limit)
        return list(found.scalars())

    def rows(self, tag: Tag | int, first: int, limit: int, *, newest: bool = False) -> list[tuple[int, str]]:
        """The first or last batches that have a tag, from a revision on, with its positions."""
        found: defaultdict[int, str] = defaultdict(str)
        for revision, text in self._read(tag, first, limit, newest):
            found[revision] += f" {text or ''}"
        return sorted(found.items(), reverse=newest)[:limit]

    def first_batches(self, tag: Tag | int, count: int) -> set[int]:
        """So many from each table that has the tag."""
        return {revision for revision, _ in self._read(tag, 0, count, False)}

    def number(self, tag: Tag | int) -> int:
        return tag if isinstance(tag, int) else tag_number(self.cluster_id, tag)

    def _read(self, tag: Tag | int, first: int, limit: int, newest: bool) -> Iterator[Any]:
        pod = tag[1] if isinstance(tag, tuple) and tag[0] == "Pod" else None
        keys = {"tag": self.number(tag), "cluster": self.cluster_id, "name": pod}
        for in_pods in (False,) if pod is None else (False, True):
            read = _READS[in_pods, newest]
            yield from read.run(self.connection, **keys, first=first, last=self.last, limit=limit)


class Pacer(Protocol):
    def seek(self, revision: int) -> int | None:
        """The first batch from this one on that is worth a look. The revisions asked for may not go down."""


class Source(Pacer, Protocol):
    """Some of a cluster's events."""

    def positions(self, revision: int) -> set[int]: ...


class Tagged:
    """The events that have a tag. For a label's key, `admits` picks among its whole-number values."""

    def __init__(self, scope: Scope, tag: Tag | int, admits: Callable[[int], bool] | None = None) -> None:
        self._scope, self.tag, self._admits = scope, tag, admits
        self._ahead: deque[tuple[int, str]] = deque()
        self._has_more = True

    def seek(self, revision: int) -> int | None:
        ahead = self._ahead
        while ahead and ahead[0][0] < revision:
            ahead.popleft()
        if not ahead and self._has_more:
            ahead.extend(self._scope.rows(self.tag, revision, _ROWS_PER_READ))
            self._has_more = len(ahead) == _ROWS_PER_READ
        return ahead[0][0] if ahead else None

    def positions(self, revision: int) -> set[int]:
        return read_positions(self._ahead[0][1], self._admits) if self.seek(revision) == revision else set()


class AnyOf:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources

    def seek(self, revision: int) -> int | None:
        found = (source.seek(revision) for source in self.sources)
        return min((each for each in found if each is not None), default=None)

    def positions(self, revision: int) -> set[int]:
        return set().union(*(source.positions(revision) for source in self.sources))


class Everything:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._sizes: dict[int, int] = {}

    def seek(self, revision: int) -> int | None:
        found = next((each for each in self._sizes if each >= revision), None)
        if found is None:
            connection, cluster = self._scope.connection, self._scope.cluster_id
            rows = _SIZES.run(
                connection, cluster=cluster, first=revision, last=self._scope.last, limit=_ROWS_PER_READ
            ).all()
            self._sizes = {each: position + count for each, position, count in rows}
            if len(rows) == _ROWS_PER_READ:
                cut = rows[-1][0]
                self._sizes[cut] = _LAST_CHUNK.run(connection, cluster=cluster, revision=cut).scalar_one()
            found = next(iter(self._sizes), None)
        return found

    def positions(self, revision: int) -> set[int]:
        return set(range(self._sizes[revision])) if self.seek(revision) == revision else set()


def matching(
    wanted: Sequence[Source],
    unwanted: Sequence[Source],
    revision: int,
    narrow: Callable[[int], Iterable[Pacer]],
) -> Iterator[tuple[int, set[int]]]:
    """From a revision on, each batch with the positions that are in all of `wanted` and none of `unwanted`.

    Each source skips ahead to where another has its next batch, so the rarest sets the pace. Once many
    steps have been in vain, `narrow` gives more sources to set it, which leave out nothing that matches.
    """
    pacing: Sequence[Pacer] = wanted
    misses = 0
    while True:
        asked = revision
        for source in pacing:
            if (found := source.seek(revision)) is None:
                return
            revision = found
        if revision == asked:
            positions = set.intersection(*(source.positions(revision) for source in wanted))
            for source in unwanted:
                positions -= source.positions(revision)
            revision += 1
            if positions:
                yield asked, positions
                continue
        misses += 1
        if misses == _MISSES_BEFORE_NARROWING:
            pacing = [*narrow(revision), *wanted]
