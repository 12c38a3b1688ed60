"""Decides recorded batches again, and says where the record differs.

A difference does not tell which side is wrong: an altered result leaves the replay's state right, and an
altered request the record's. So from the first one on, both states are kept, and a batch that differs on
the first is tried on the second. That keeps one difference from causing others.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace
from sqlalchemy import Connection

from ledger.db.database import UNAVAILABLE, Database
from ledger.integrity import recorded as ledger
from ledger.integrity.checksums import failed_checksums
from ledger.integrity.recorded import RecordedBatch
from ledger.integrity.recorded_rows import RowChanges, StoredRows, planned_index, planned_rows, stored_tags
from ledger.store.events import read_events
from ledger.store.history import Head, load_snapshot, oldest_revision, read_head
from ledger.store.specs import spec_digests
from models.batches import Advance, Batch, Counters, Event, Plan, Snapshot
from models.replays import Difference, Replayed, Span
from scheduler import engine
from scheduler.config import Config
from scheduler.state import ClusterState
from tasks.packing import PACKING_FAILED
from tasks.replay.differences import (
    Mismatch,
    cause,
    compare,
    compare_answers,
    compare_events,
    compare_index,
    compare_rows,
    unreadable,
)
from tasks.replay.inputs import SPOILT, Inputs

MOST_LISTED_A_BATCH = 20
MOST_LISTED = 1000
_SKIPPED = "not decided again, since what it was decided from is altered or missing"


class NotKept(Exception):
    """There is no such cluster or batch. The message says what there is."""


def replay(database: Database, cluster: str, present: Config, batch: int | None = None) -> Replayed:
    """One batch, or all that are kept. Raises NotKept."""
    with ledger.long_read(database) as connection:
        head, oldest = open_history(connection, cluster, batch)
        first, last = (oldest + 1, head.version.revision) if batch is None else (batch, batch)
        with StoredRows(connection, head.cluster_id, first - 1, batch) as rows:
            run = _Replay(connection, head, oldest, present, rows)
            if run.walk(first, last) and batch is None:
                run.check_the_present()
        return run.report


def open_history(connection: Connection, cluster: str, batch: int | None) -> tuple[Head, int]:
    """The cluster's head and its oldest revision. Raises NotKept."""
    if (head := read_head(connection, cluster)) is None:
        raise NotKept(f"--cluster: there is no cluster named {cluster}")
    oldest, latest = oldest_revision(connection, head.cluster_id), head.version.revision
    if batch is not None and not oldest < batch <= latest:
        kept = f"batches {oldest + 1} to {latest}" if oldest < latest else "no batch"
        why = "has been pruned" if 0 < batch <= oldest else "does not exist"
        raise NotKept(f"--batch: batch {batch} {why}; cluster {cluster} has {kept} to replay")
    return head, oldest


def other_engine(recorded: RecordedBatch) -> str | None:
    if recorded.engine_version == engine.ENGINE_VERSION:
        return None
    return f"decided by engine version {recorded.engine_version}, and this is version {engine.ENGINE_VERSION}"


class _Replay:
    def __init__(
        self, connection: Connection, head: Head, oldest: int, present: Config, rows: StoredRows
    ) -> None:
        self._connection, self._head, self._oldest, self._rows = connection, head, oldest, rows
        self._inputs = Inputs(connection, present)
        self._state = ClusterState()
        self._rival: ClusterState | None = None  # follows the recorded events
        self._altered: set[str] = set()  # objects whose oldest row is not to be trusted, while that holds
        self._solved: dict[int, list[Mismatch]] = {}  # by the batch that will take the proposal
        self._spans: dict[str, Span] = {}
        self._latest: Plan | None = None
        self.report = Replayed(
            cluster=head.name,
            oldest_revision=oldest,
            batches=0,
            packings=0,
            difference_count=0,
            differences=[],
            notes=[],
        )

    def walk(self, first: int, last: int) -> bool:
        """False if there was no state to go on from."""
        packed = defaultdict(list)
        seen = ledger.snapshots_packed(self._connection, self._head.cluster_id, first - 1, last)
        for taker, snapshot in sorted(seen.items()):
            packed[snapshot].append(taker)
        revision = first - 1
        try:
            for snapshot in [each for each in packed if self._oldest <= each < first - 1]:
                self._state = ClusterState(self._snapshot(snapshot))
                self._solve(packed[snapshot])
            self._start(first - 1)
            for revision in range(first, last + 1):
                self._solve(packed.get(revision - 1, ()))
                self._step(revision)
        except SPOILT as error:
            self._record(revision, [unreadable("state", "", error)])
            self._note(revision, "the replay stopped here, since the cluster's state cannot be read")
            return False
        return True

    def check_the_present(self) -> None:
        """What belongs to no one batch."""
        head, revision = self._head, self._head.version.revision
        found = compare_rows(self._rows.up_to(math.inf), RowChanges())
        expected = dict.fromkeys(("batch_requests", "decide_seconds"), revision)
        if not self._oldest:
            expected |= ledger.count_outcomes(self._connection, head.cluster_id)
        totals = ledger.read_totals(self._connection, head.cluster_id)
        found += compare("tallies", "", {name: totals[name] for name in expected}, expected)
        # A worker may put a timer off, but never drop it.
        for timer in ("pack_at", "wake_at") if self._latest else ():
            if getattr(head, timer) is None:
                found += compare("clusters", "", None, getattr(self._latest, timer), timer)
        self._record(revision, found)

    def _snapshot(self, revision: int) -> Snapshot:
        snapshot = load_snapshot(self._connection, self._head, revision)
        return replace(snapshot, specs=self._inputs.specs(spec_digests(snapshot.records)))

    def _start(self, revision: int) -> None:
        snapshot = self._snapshot(revision)
        self._state = ClusterState(snapshot)
        stored, planned = self._rows.up_to(revision), planned_rows(0, [(None, r) for r in snapshot.records])
        for key in stored.begun.keys() & planned.begun.keys():
            if key[0] == "allocations":
                # It is the sandbox's request of that time, which the sandbox no longer tells.
                planned.begun[key]["request"] = stored.begun[key]["request"]
        if revision == self._oldest:
            self._altered = set(failed_checksums(self._connection, self._head.cluster_id, snapshot.records))
        recorded = [
            Mismatch("seals", name, "", "another state", "as pruning left it") for name in self._altered
        ]
        self._record(revision, [*sorted(recorded), *compare_rows(stored, planned)])

    def _solve(self, takers: Iterable[int]) -> None:
        """Make these batches' proposals again, now that the state is the one that their packer saw."""
        for taker in takers:
            self._solved[taker] = []
            with suppress(*SPOILT):  # reported when its turn comes
                self._solved[taker] = self._proposal_again(self._read_batch(taker))

    def _proposal_again(self, taker: RecordedBatch) -> list[Mismatch]:
        if (proposal := taker.proposal) is None:
            return []
        refused = list(proposal.refusals.values())
        if not proposal.nodes and refused and all(each.startswith(PACKING_FAILED) for each in refused):
            self._note(taker.revision, "not solved again, since the packer had failed")
            return []
        config = self._inputs.config(proposal.configuration)
        if config is None or not self._sound():
            return []

        def attempt(state: ClusterState) -> list[Mismatch]:
            again = engine.propose(state, taker.time, config)
            return compare("batches", "", replace(proposal, configuration=None), again, "proposal")

        self.report["packings"] += 1
        return self._on_the_better_state(attempt)

    def _step(self, revision: int) -> None:
        stored, found = self._rows.up_to(revision), list[Mismatch]()
        recorded = events = batch = None
        try:
            recorded = self._read_batch(revision)
            batch = self._inputs.batch(recorded)
        except SPOILT as error:
            found.append(unreadable("requests" if recorded else "batches", "", error))
        try:
            pairs = read_events(self._connection, self._head.cluster_id, revision - 1, revision)
            events = [event for _, event in pairs]
            self._inputs.check(spec_digests(event.record for event in events))
        except SPOILT as error:
            found.append(unreadable("events", "", error))
        found += self._about(recorded) if recorded else []
        config = recorded and self._inputs.config(recorded.configuration)
        self._latest = None
        if recorded and batch and config and self._sound(batch):
            found += self._decide(
                recorded, batch, config.replaying(recorded.extender_replies), events, stored
            )
        else:
            self._note(revision, _SKIPPED)
        self._advance(revision, recorded, events, agreed=not found)
        self._altered -= {name for _, name in stored.ended | stored.begun.keys()}
        self._record(revision, found)

    def _about(self, recorded: RecordedBatch) -> list[Mismatch]:
        """Note what is special about a batch, and give the differences of its proposal."""
        if message := other_engine(recorded):
            self._note(recorded.revision, message)
        if recorded.proposal is None or recorded.revision in self._solved:
            return self._solved.pop(recorded.revision, [])
        if 0 <= (snapshot := recorded.proposal.revision) < self._oldest:
            self._note(recorded.revision, "not solved again, since the state that its packer saw is pruned")
            return []
        return [Mismatch("batches", "", "proposal.revision", str(snapshot), "one before the batch")]

    def _decide(
        self,
        recorded: RecordedBatch,
        batch: Batch,
        config: Config,
        events: list[Event] | None,
        stored: RowChanges,
    ) -> list[Mismatch]:
        plans: dict[ClusterState, Plan] = {}

        def attempt(state: ClusterState) -> list[Mismatch]:
            plans[state] = plan = engine.decide(state, batch, config)
            return list(self._plan_differences(recorded, batch, plan, events, stored))

        found = self._on_the_better_state(attempt)
        self._latest = plan = plans.get(self._state)
        if plan and not found:
            # The index follows from the events, so it is worth a look only where those agree.
            planned = planned_index(self._connection, self._head.cluster_id, plan, self._state)
            stored.tags = stored_tags(self._connection, plan.revision, planned.tags)
            found = compare_index(stored, planned)
        self.report["batches"] += 1
        return found

    def _plan_differences(
        self,
        recorded: RecordedBatch,
        batch: Batch,
        plan: Plan,
        events: list[Event] | None,
        stored: RowChanges,
    ) -> Iterator[Mismatch]:
        yield from compare_rows(stored, planned_rows(plan.revision, plan.rows))
        yield from compare_events(events, plan.events) if events is not None else ()
        yield from compare_answers(ledger.read_answers(self._connection, plan.outcomes), batch, plan)
        yield from compare("batches", "", recorded.counters, plan.counters, "counters")
        yield from compare("batches", "", recorded.faults or (), plan.faults, "faults")
        yield from compare(
            "batches", "", recorded.extender_replies or [], plan.extender_replies, "extender_replies"
        )

    def _on_the_better_state(self, attempt: Callable[[ClusterState], list[Mismatch]]) -> list[Mismatch]:
        """Only `_state` is left with the attempt's changes."""

        def guarded(state: ClusterState) -> tuple[float, list[Mismatch]]:
            try:
                found = attempt(state)
            except UNAVAILABLE:
                raise
            except Exception as error:
                state.rollback()
                return math.inf, [Mismatch("batches", "", "", "a decision", f"a failure ({cause(error)})")]
            return len(found), found

        count, found = guarded(self._state)
        if found and self._rival:
            rival_count, rival_found = guarded(self._rival)
            if rival_count < count:
                self._state, self._rival = self._rival, None
                return rival_found
            self._rival.rollback()
        return found

    def _advance(
        self, revision: int, recorded: RecordedBatch | None, events: list[Event] | None, *, agreed: bool
    ) -> None:
        plan, state = self._latest, self._state
        counters = recorded.counters if recorded else state.counters
        if plan and agreed:
            state.commit()
        elif plan and recorded and not other_engine(recorded):
            specs = dict(state.specs)
            state.rollback()
            self._rival = self._rival or ClusterState(
                Snapshot(state.revision, state.counters, tuple(state.records()), state.specs)
            )
            state.catch_up(Advance(revision, plan.counters, tuple(plan.events), specs))
        else:
            state.rollback()
            if not self._follow(state, revision, counters, events):
                self._state = ClusterState(self._snapshot(revision))
        if self._rival and not self._follow(self._rival, revision, counters, events):
            self._rival = None

    def _follow(
        self, state: ClusterState, revision: int, counters: Counters, events: list[Event] | None
    ) -> bool:
        if events is None:
            return False
        specs = self._inputs.specs(spec_digests(event.record for event in events) - state.specs.keys())
        try:
            state.catch_up(Advance(revision, counters, tuple(events), specs))
        except SPOILT:
            return False
        return True

    def _sound(self, batch: Batch | None = None) -> bool:
        specs = [self._state.specs, *(each.changes.specs for each in (batch.requests if batch else ()))]
        return not self._altered and not any(map(self._inputs.spoilt, specs))

    def _read_batch(self, revision: int) -> RecordedBatch:
        return ledger.read_batch(self._connection, self._head.cluster_id, revision)

    def _record(self, revision: int, found: list[Mismatch]) -> None:
        found, self._inputs.found = self._inputs.found + found, []
        self.report["difference_count"] += len(found)
        room = min(MOST_LISTED_A_BATCH, MOST_LISTED - len(self.report["differences"]))
        self.report["differences"] += (
            Difference(batch=revision, table=table, object=subject, field=field, recorded=was, replayed=now)
            for table, subject, field, was, now in found[:room]
        )

    def _note(self, revision: int, message: str) -> None:
        span = self._spans.get(message)
        if span and span["last"] == revision - 1:
            span["last"] = revision
        else:
            span = self._spans[message] = Span(first=revision, last=revision, message=message)
            self.report["notes"].append(span)
