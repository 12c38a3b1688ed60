"""What a recorded batch was decided from, checked against its digests as it is read."""

from collections.abc import Iterable, Mapping

import msgspec
from sqlalchemy import Connection
from sqlalchemy.exc import NoResultFound

from ledger.integrity.recorded import RecordedBatch, read_spec_rows, spec_columns
from ledger.queue.requests import read_changes
from ledger.store.specs import spec_digests
from models.batches import Batch, Request
from models.specs import PodSpec, digest
from scheduler.config import Config
from tasks.config.history import ConfigLost, recorded_config
from tasks.replay.differences import Mismatch, compare

# What reading a row that was spoilt by hand can raise.
SPOILT = (msgspec.MsgspecError, NoResultFound, LookupError, ValueError, TypeError, AttributeError)


class Inputs:
    def __init__(self, connection: Connection, present: Config) -> None:
        self._connection, self._present = connection, present
        self._configs: dict[str | None, Config | str] = {}  # or why it is lost
        self._missed: set[str | None] = set()
        self._checked: set[str] = set()
        self._damaged: set[str] = set()
        self.found: list[Mismatch] = []  # each fault once, for the caller to take

    def config(self, key: str | None, *, needed: bool = True) -> Config | None:
        """None if it cannot be made again, which is a fault if it is needed."""
        if key not in self._configs:
            try:
                self._configs[key] = recorded_config(self._connection, key, self._present)
            except (ConfigLost, msgspec.MsgspecError) as error:
                self._configs[key] = str(error)
        if isinstance(config := self._configs[key], Config):
            return config
        if needed and key not in self._missed:
            self._missed.add(key)
            self.found.append(Mismatch("configurations", "", "", config, "nothing"))
        return None

    def batch(self, recorded: RecordedBatch) -> Batch:
        """Raises one of SPOILT."""
        changes = read_changes(self._connection, recorded.requests)
        if missing := [each for each in recorded.requests if each not in changes]:
            raise LookupError(f"request {missing[0]} is not stored")
        self.check(key for each in changes.values() for key in spec_digests(each.apply))
        requests = tuple(Request(each, changes[each]) for each in recorded.requests)
        return Batch(recorded.time, requests, recorded.proposal)

    def check(self, digests: Iterable[str]) -> None:
        self.specs(set(digests) - self._checked)

    def specs(self, digests: set[str]) -> dict[str, PodSpec]:
        """An empty spec stands in for one that is lost."""
        rows = read_spec_rows(self._connection, digests)
        specs = {}
        for key in sorted(digests):
            try:
                specs[key] = spec = msgspec.json.decode(rows[key]["spec"], type=PodSpec)
            except SPOILT:
                specs[key] = spec = PodSpec()
            if key in self._checked:
                continue
            self._checked.add(key)
            if digest(spec) == key and key in rows:
                expected = spec_columns(spec)
                self.found += compare("specs", key, {name: rows[key][name] for name in expected}, expected)
            else:
                self._damaged.add(key)
                recorded = "a spec with another digest" if key in rows else "no row"
                self.found.append(Mismatch("specs", key, "spec", recorded, "a spec with this digest"))
        return specs

    def spoilt(self, specs: Mapping[str, PodSpec]) -> bool:
        return any(key in specs and digest(specs[key]) != key for key in self._damaged)
