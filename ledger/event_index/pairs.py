"""The index of pairs, by which two filters that each match much, but seldom together, skip the history.

A row says where in an epoch some event first had both of two tags. To keep the rows few, a tag gets none
for its first batches, which a search simply visits. Most pods, requests and sandboxes never have more.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, combinations, product
from operator import itemgetter

from sqlalchemy import Connection

from ledger.db.database import to_json
from ledger.db.statements import Statement, slices
from ledger.db.writes import Writes
from ledger.event_index.tags import AnyOf, Numbered, Pacer, Scope, Source, Tagged, tag_number
from models.batches import Plan
from models.tables import event_pairs

# A filter takes the events that bear its own tag, and those of the objects of these kinds that have its name.
KINDS_BY_FILTER = {
    "pod": ("Pod", "Eviction", "successor"),
    "sandbox": ("BatchSandbox",),
    "request": (),
    "node": ("Node", "IdleNode", "LaunchFailure", "NodeActivity"),
    "pool": ("Pool", "PoolStatus"),
    "instance_type": ("InstanceType",),
    "submitter": (),
    "namespace": (),
}
_FILTER_OF = {facet: name for name, kinds in KINDS_BY_FILTER.items() for facet in (name, *kinds)}
_FILTER_OF |= {"type": "type"} | dict.fromkeys(("label", "label key", "label keys"), "selector")
# Stored rows rest on these two, so neither may change.
EPOCH_BATCHES = 4096
_FIRST_BATCHES = 8
_MOST_REMEMBERED = 10_000  # about 3 MB for a cluster

_PAST_THEIR_FIRST = Statement("""
    SELECT key FROM {entries} asked WHERE CASE asked.value
        WHEN 'pod' THEN (
            SELECT from_revision FROM pods WHERE cluster_id = :cluster AND name = asked.key
            ORDER BY from_revision LIMIT 1 OFFSET :skipped
        ) ELSE (
            SELECT revision FROM event_tags WHERE tag = CAST(asked.key AS bigint)
            ORDER BY revision LIMIT 1 OFFSET :skipped
        ) END < :revision
""")
_NEXT_MEETING = Statement("""
    SELECT min((
        SELECT revision FROM event_pairs WHERE pair = CAST(asked.key AS bigint) AND epoch >= :epoch
        ORDER BY epoch LIMIT 1
    )) FROM {entries} asked
""")


def _pair_number(one: int, other: int) -> int:
    return (min(one, other) * 0x9E3779B97F4A7C15 + max(one, other)) % 2**63


def _of_every_batch(cluster_id: int) -> int:
    """Its first row tells where this index begins, in a history that an earlier release began."""
    return tag_number(cluster_id, ("pairs", ""))


class Paired:
    """What one writer's latest commits put in the index. Most batches only repeat it."""

    def __init__(self) -> None:
        self.frequent: set[int] = set()
        self.together: set[tuple[int, ...]] = set()  # the frequent tags of one event
        self._latest: tuple[int, datetime | None] | None = None

    def begin(self, revision: int, follows: datetime | None) -> None:
        """Forget it all unless this batch follows our last, which a failure or failover may have undone."""
        is_full = len(self.frequent) + len(self.together) > _MOST_REMEMBERED
        if self._latest != (revision - 1, follows) or revision % EPOCH_BATCHES == 0 or is_full:
            self.frequent.clear()
            self.together.clear()
        self._latest = None

    def committed(self, revision: int, time: datetime) -> None:
        self._latest = revision, time


def write_pairs(
    connection: Connection,
    writes: Writes,
    cluster_id: int,
    plan: Plan,
    written: Sequence[Numbered],
    paired: Paired,
) -> None:
    if plan.revision <= _FIRST_BATCHES:
        return
    filters: dict[int, str] = {}
    tags_at: defaultdict[int, list[int]] = defaultdict(list)
    frequent = _frequent(connection, cluster_id, plan, written, paired.frequent)
    for facet, number, positions in sorted(frequent, key=itemgetter(1)):
        filters[number] = _FILTER_OF[facet]
        for position in set(positions):
            tags_at[position].append(number)
    new = {(), *map(tuple, tags_at.values())} - paired.together
    paired.together |= new
    met = set(chain.from_iterable(combinations(tags, 2) for tags in new))
    pairs = {_pair_number(one, other) for one, other in met if filters[one] != filters[other]}
    if () in new:
        pairs.add(_of_every_batch(cluster_id))
    shared = {"cluster_id": cluster_id, "revision": plan.revision, "epoch": plan.revision // EPOCH_BATCHES}
    for some in slices(sorted(pairs)):
        writes.insert(event_pairs, shared, {"pair": some}, "ON CONFLICT DO NOTHING")


def _frequent(
    connection: Connection, cluster_id: int, plan: Plan, written: Sequence[Numbered], known: set[int]
) -> Iterator[Numbered]:
    """The batch's tags that are past their first batches. A pod's rows stand in for most of its tags."""
    pods: defaultdict[str, list[int]] = defaultdict(list)
    for position, event in enumerate(plan.events):
        if event.kind == "Pod":
            pods[event.name].append(position)
    tags = [each for each in written if each[0] in _FILTER_OF]
    asked = {str(number): "tag" for _, number, _ in tags if number not in known} | dict.fromkeys(pods, "pod")
    if asked:
        keys = {"cluster": cluster_id, "revision": plan.revision, "skipped": _FIRST_BATCHES - 1}
        for key in _PAST_THEIR_FIRST.run(connection, entries=to_json(asked), **keys).scalars().all():
            if key in pods:
                yield "Pod", tag_number(cluster_id, ("Pod", key)), pods[key]
            else:
                known.add(int(key))
    yield from (each for each in tags if each[1] in known)


def meetings(scope: Scope, by_filter: Mapping[str, Sequence[Source]]) -> Iterator[Pacer]:
    """For each two sources of different filters, one that has every batch in which they meet."""
    if len(by_filter) < 2 or (begins := _next_meeting(scope, [_of_every_batch(scope.cluster_id)], 0)) is None:
        return
    sides = [[_Side(scope, source) for source in sources] for sources in by_filter.values()]
    for some, others in combinations(sides, 2):
        yield from (_Meetings(scope, begins, one, other) for one, other in product(some, others))


def _next_meeting(scope: Scope, pairs: Sequence[int], epoch: int) -> int | None:
    entries = to_json(dict.fromkeys(map(str, pairs), ""))
    found: int | None = _NEXT_MEETING.run(scope.connection, entries=entries, epoch=epoch).scalar()
    return found


class _Side:
    """Those tags of a source that the history has, and the batches in which they went unpaired."""

    def __init__(self, scope: Scope, source: Source) -> None:
        self.numbers: list[int] = []
        self.unpaired: set[int] = set()
        for each in source.sources if isinstance(source, AnyOf) else [source]:
            assert isinstance(each, Tagged)
            if batches := scope.first_batches(each.tag, _FIRST_BATCHES):
                self.numbers.append(scope.number(each.tag))
                self.unpaired |= batches


class _Meetings:
    def __init__(self, scope: Scope, begins: int, one: _Side, other: _Side) -> None:
        self._scope, self._begins = scope, begins
        self._pairs = [_pair_number(*numbers) for numbers in product(one.numbers, other.numbers)]
        self._unpaired = sorted(one.unpaired | other.unpaired)
        self._met: int | None = -1

    def seek(self, revision: int) -> int | None:
        if revision < self._begins:
            return revision
        epoch = revision // EPOCH_BATCHES
        if self._met is not None and self._met // EPOCH_BATCHES < epoch:
            self._met = _next_meeting(self._scope, self._pairs, epoch)
        found = self._unpaired[bisect_left(self._unpaired, revision) :][:1]
        return min(found if self._met is None else [*found, max(self._met, revision)], default=None)
