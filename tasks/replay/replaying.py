"""Decides again the batches of this engine version, and says where the record differs.

Another version may rightly have decided otherwise, so its batches are only held to the invariants.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace
from sqlalchemy import Connection

from ledger.db.database import UNAVAILABLE, Database
from ledger.integrity import recorded as ledger
from ledger.integrity.checksums import failed_checksums
from ledger.integrity.recorded import RecordedBatch
from ledger.integrity.recorded_rows import RowChanges, StoredRows, planned_index, planned_rows, stored_tags
from ledger.store.configurations import read_profiles
from ledger.store.events import read_events
from ledger.store.history import Head, load_snapshot, oldest_revision, read_head
from ledger.store.specs import spec_digests
from models.batches import Advance, Batch, Counters, Event, Plan, Snapshot
from models.replays import Breach, Difference, Replayed, Span
from models.specs import PodSpec
from scheduler import engine
from scheduler.config import Config
from scheduler.invariants import InvariantChecker
from scheduler.state import ClusterState
from tasks.config.resolved import resolved_profiles
from tasks.maintenance.verifying import accounted_for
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
        if batch is not None:
            run.report["profiles"] = read_profiles(connection, head.cluster_id, batch)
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


class _Audit:
    """Holds batches in a row to the invariants, from a state on."""

    def __init__(self, state: ClusterState) -> None:
        self._specs = dict(state.specs)
        self._counts = accounted_for(None)
        self._checker = InvariantChecker(self._specs, lambda resource: self._counts(resource))
        for record in state.records():
            list(self._checker.see(Event("kept", record.kind, record.name, record)))
        list(self._checker.end_batch())

    def breaches(self, events: list[Event], specs: dict[str, PodSpec], config: Config | None) -> list[str]:
        self._specs.update(specs)
        self._counts = accounted_for(config)
        return [*(each for event in events for each in self._checker.see(event)), *self._checker.end_batch()]


class _Replay:
    def __init__(
        self, connection: Connection, head: Head, oldest: int, present: Config, rows: StoredRows
    ) -> None:
        self._connection, self._head, self._oldest, self._rows = connection, head, oldest, rows
        self._inputs = Inputs(connection, present)
        self._state = ClusterState()
        self._audit: _Audit | None = None  # while it is in step with the state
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
            older_batches=0,
            breach_count=0,
            breaches=[],
            profiles=[],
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
        if (proposal := taker.proposal) is None or other_engine(taker):
            return []
        refused = list(proposal.refusals.values())
        if refused and all(each.startswith(PACKING_FAILED) for each in refused):
            self._note(taker.revision, "not solved again, since the packer had failed")
            return []
        if proposal.search and not proposal.search.found:
            self._note(taker.revision, "not solved again, since the search for moves had failed")
            return []
        if (made_by := proposal.engine_version or "1") != engine.ENGINE_VERSION:
            self._note(taker.revision, f"not solved again, since engine version {made_by} made its proposal")
            return []
        config = self._inputs.config(proposal.configuration)
        if config is None or not self._sound():
            return []

        def attempt() -> list[Mismatch]:
            again = engine.propose(self._state, proposal.made_at, config)
            solved = replace(proposal, configuration=None, engine_version=None)
            return compare("batches", "", solved, again, "proposal")

        self.report["packings"] += 1
        return self._guarded(attempt)

    def _step(self, revision: int) -> None:
        stored, found = self._rows.up_to(revision), list[Mismatch]()
        recorded = events = batch = None
        try:
            recorded = self._read_batch(revision)
            batch = None if other_engine(recorded) else self._inputs.batch(recorded)
        except SPOILT as error:
            found.append(unreadable("requests" if recorded else "batches", "", error))
        try:
            pairs = read_events(self._connection, self._head.cluster_id, revision - 1, revision)
            events = [event for _, event in pairs]
            self._inputs.check(spec_digests(event.record for event in events))
        except SPOILT as error:
            found.append(unreadable("events", "", error))
        self._latest = None
        if recorded and (message := other_engine(recorded)):
            self._note(revision, f"{message}, so only checked against the invariants")
            self._check(recorded, events)
        else:
            self._audit = None
            found += self._proposal_differences(recorded) if recorded else []
            config = recorded and self._inputs.config(recorded.configuration)
            if recorded and batch and config and self._sound(batch):
                config = config.replaying(recorded.extender_replies)
                found += self._guarded(lambda: self._decide(recorded, batch, config, events, stored))
            else:
                self._note(revision, _SKIPPED)
        if self._state.revision < revision:
            self._follow(revision, recorded.counters if recorded else self._state.counters, events)
        self._altered -= {name for _, name in stored.ended | stored.begun.keys()}
        self._record(revision, found)

    def _check(self, recorded: RecordedBatch, events: list[Event] | None) -> None:
        self.report["older_batches"] += 1
        if events is None:
            self._audit = None
            return
        self._audit = self._audit or _Audit(self._state)
        specs = self._inputs.specs(spec_digests(event.record for event in events))
        found = self._audit.breaches(events, specs, self._inputs.config(recorded.configuration, needed=False))
        self.report["breach_count"] += len(found)
        room = min(MOST_LISTED_A_BATCH, MOST_LISTED - len(self.report["breaches"]))
        self.report["breaches"] += (Breach(batch=recorded.revision, message=each) for each in found[:room])

    def _proposal_differences(self, recorded: RecordedBatch) -> list[Mismatch]:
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
        """The state moves on if the rows or the events bear the plan out, so no difference causes others."""
        state, connection, cluster_id = self._state, self._connection, self._head.cluster_id
        self.report["batches"] += 1
        self._latest = plan = engine.decide(state, batch, config)
        in_rows = compare_rows(stored, planned_rows(plan.revision, plan.rows))
        in_events = compare_events(events, plan.events) if events is not None else []
        found = [
            *in_rows,
            *in_events,
            *compare_answers(ledger.read_answers(connection, plan.outcomes), batch, plan),
            *compare("batches", "", recorded.counters, plan.counters, "counters"),
            *compare("batches", "", recorded.faults or (), plan.faults, "faults"),
            *compare(
                "batches", "", recorded.extender_replies or [], plan.extender_replies, "extender_replies"
            ),
        ]
        if recorded.profiles:
            resolved = resolved_profiles(config, state)
            found += compare("profiles", "", read_profiles(connection, cluster_id, plan.revision), resolved)
        if not found:
            # The index follows from the events, so it is worth a look only where those agree.
            planned = planned_index(connection, cluster_id, plan, state)
            stored.tags = stored_tags(connection, plan.revision, planned.tags)
            found = compare_index(stored, planned)
        if in_rows and (in_events or events is None):
            state.rollback()
        else:
            state.commit()
        return found

    def _guarded(self, attempt: Callable[[], list[Mismatch]]) -> list[Mismatch]:
        try:
            return attempt()
        except UNAVAILABLE:
            raise
        except Exception as error:
            self._state.rollback()
            return [Mismatch("batches", "", "", "a decision", f"a failure ({cause(error)})")]

    def _follow(self, revision: int, counters: Counters, events: list[Event] | None) -> None:
        """Go on from the recorded events or, if they are spoilt, from the rows."""
        if events is not None:
            specs = self._inputs.specs(
                spec_digests(each.record for each in events) - self._state.specs.keys()
            )
            with suppress(*SPOILT):
                return self._state.catch_up(Advance(revision, counters, tuple(events), specs))
        self._state, self._audit = ClusterState(self._snapshot(revision)), None
        return None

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
