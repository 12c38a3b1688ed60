"""What the three kinds of explanation share."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from ledger.audit.decisions import Archive, Life, Stage
from ledger.audit.paging import NotFound, View
from ledger.db.database import UNAVAILABLE
from ledger.store.configurations import read_profiles
from ledger.store.specs import spec_digests
from models.batches import Advance
from models.errors import printable
from models.explanations import Evidence, Explained, Occasion, ResolvedProfile, Step
from models.records import Named
from scheduler.config import Config
from scheduler.engine import ENGINE_VERSION
from scheduler.explain import Differs
from scheduler.explain.timeline import summarise
from scheduler.framework.extenders.calls import NotRecorded
from scheduler.framework.plugins import PluginFailed
from scheduler.state import ClusterState
from tasks.config.history import ConfigLost, batch_config
from tasks.replay.differences import cause

R = TypeVar("R", bound=Named)

MOST_STEPS = 20


class Inquiry(Archive):
    """One explanation in the making."""

    def __init__(self, view: View, config: Config) -> None:
        super().__init__(view)
        self._present_config = config
        self._evidence: Evidence = "recorded"
        self.notes: list[str] = []

    def subject(self, kind: type[R], noun: str, name: str) -> tuple[Life[R], R]:
        """An object's life and its last record. Raises NotFound."""
        view = self.view
        life = Life(view, kind, name)
        if last := life.last:
            return life, last.record
        if view.oldest_revision:
            raise NotFound(
                f"Cluster {view.cluster} has no record of a {noun} named {name} from revision "
                f"{view.oldest_revision} to {view.revision}. The history before that has been pruned."
            )
        never, by = (
            ("has never had a", "") if view.is_present else ("had no", f" by revision {view.revision}")
        )
        raise NotFound(f"Cluster {view.cluster} {never} {noun} named {name}{by}.")

    def config(self, revision: int) -> Config:
        """That of a batch. Its extenders answer from the record, and none is ever called."""
        return batch_config(self.view.connection, self.view.cluster_id, revision, self._present_config)

    def profile(self, revision: int, scheduler_name: str) -> ResolvedProfile | None:
        """Of a batch's, the one that held for a pod. The cluster's is recorded first."""
        recorded = read_profiles(self.view.connection, self.view.cluster_id, revision)
        own = [each for each in recorded[1:] if each["name"] == scheduler_name]
        return next(iter(own or recorded), None)

    def state_after(self, stage: Stage[Any]) -> ClusterState:
        """The cluster in the middle of a batch, just after this event."""
        state = ClusterState(self.snapshot(stage.revision - 1))
        events = tuple(self.events_through(stage.revision, stage.event))
        specs = self.specs(spec_digests(event.record for event in events) - state.specs.keys())
        state.catch_up(Advance(stage.revision, state.counters, events, specs))
        return state

    @contextmanager
    def recomputing(self, revision: int) -> Iterator[None]:
        """A block that adds details to a decision. If it cannot, that is noted and the record stands."""
        try:
            yield
        except UNAVAILABLE:
            raise
        except (Exception, SystemExit) as error:  # a plugin may call sys.exit()
            why = _why_not(error)
            if (made_by := self.engine_version(revision)) not in (None, ENGINE_VERSION):
                why += f" It was made by engine version {made_by}, and this is {ENGINE_VERSION}."
            self._evidence = "differs"
            self.notes.append(f"{why} Only what was recorded is shown.")
        else:
            if self._evidence == "recorded":
                self._evidence = "recomputed"

    @contextmanager
    def optional(self, what: str) -> Iterator[None]:
        """A block that adds what is no part of the decision, and so says nothing of the evidence."""
        try:
            yield
        except UNAVAILABLE:
            raise
        except (Exception, SystemExit) as error:
            # It has most likely failed as the decision did, which has its note.
            if self._evidence != "differs":
                self.notes.append(f"{what} cannot be worked out: {printable(cause(error))}.")

    def note_pruned(self, request: str | None = None) -> None:
        """`request` is the one that the object itself names."""
        if self._evidence == "pruned":
            return
        self._evidence = "pruned"
        self.notes.append(
            f"The history up to revision {self.view.oldest_revision} has been pruned, "
            "so only what the object itself recorded of that time is shown."
        )
        if request:
            submitter = self.submitters([request])[request]
            self.notes.append(
                f"It goes back to request {request}{f' from {submitter}' if submitter else ''}."
            )

    def when(self, stage: Stage[Any] | None) -> Occasion | None:
        return None if stage is None or stage.pruned else self.occasion(stage.revision, stage.event.request)

    def conclude(self, life: Life[Any], summary: str, decided: Occasion | None) -> Explained:
        happened = [life.end] if life.end else []
        stages = list(islice(life, MOST_STEPS + 1))
        happened += [(stage.revision, stage.event) for stage in stages if not stage.pruned]
        timeline: list[Step] = [
            {**self.occasion(revision, event.request), "type": event.type, "summary": summarise(event)}
            for revision, event in reversed(happened[:MOST_STEPS])
        ]
        return {
            "cluster": self.view.cluster,
            "name": life.name,
            "revision": self.view.revision,
            "summary": summary,
            "decided": decided,
            "deleted": self.occasion(life.end[0], life.end[1].request) if life.end else None,
            "evidence": self._evidence,
            "notes": self.notes,
            "timeline": timeline,
            "timeline_cut": len(happened) > MOST_STEPS or stages[-1].pruned,
        }


def _why_not(error: BaseException) -> str:
    if isinstance(error, Differs | NotRecorded):
        return f"The decision does not come out the same when worked out again: {error}."
    told = error if isinstance(error, ConfigLost | PluginFailed) else printable(cause(error))
    return f"The decision cannot be worked out again: {told}."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
