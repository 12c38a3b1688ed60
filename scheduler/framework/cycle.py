"""What the steps of one batch share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import blake2b

from models.records import OpenRequest
from scheduler.framework.extenders.calls import Calls
from scheduler.framework.observer import Observer
from scheduler.framework.profile import Profile
from scheduler.state import ClusterState
from scheduler.state.index import Timers

# As in Kubernetes: no vowels, so that no word is spelled by chance.
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
# A suffix is five letters, the lowest digit first, looked up two at a time.
_BASE = len(_NAME_LETTERS)
_PAIRS = [low + high for high in _NAME_LETTERS for low in _NAME_LETTERS]


class Forbidden(Exception):
    """The cluster's state forbids a request. It ends failed, with this text, and applies nothing."""


@dataclass
class RequestState:
    """The objects that one request's result covers. The dicts are ordered sets."""

    id: str
    revision: int
    pods: dict[str, None] = field(default_factory=dict)
    pools: dict[str, None] = field(default_factory=dict)
    sandboxes: dict[str, None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    buffers: tuple[str, ...] = ()
    evictions: list[tuple[str, str, str]] = field(default_factory=list)
    owner: str = ""  # the claim token that sent it

    @classmethod
    def reopen(cls, record: OpenRequest) -> "RequestState":
        pods, pools, sandboxes = (
            dict.fromkeys(names) for names in (record.pods, record.pools, record.sandboxes)
        )
        warnings, evictions = list(record.warnings), list(record.evictions)
        return cls(
            record.name,
            record.revision,
            pods,
            pools,
            sandboxes,
            warnings,
            record.buffers,
            evictions,
            owner=record.owner,
        )

    def record(self) -> OpenRequest:
        names = tuple(self.pods), tuple(self.pools), tuple(self.sandboxes)
        return OpenRequest(
            self.id,
            self.revision,
            *names,
            tuple(self.warnings),
            self.buffers,
            tuple(self.evictions),
            owner=self.owner,
        )


@dataclass
class Cycle:
    state: ClusterState
    now: datetime
    profile_of: Callable[[ClusterState], Profile]
    observer: Observer | None = None
    timers_fire: bool = True
    applied: range = range(0)  # the entries of the journal that the batch's requests made
    # The batch's own requests and those of the earlier, open ones that it has had to reopen.
    requests: dict[str, RequestState] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    calls: Calls = field(default_factory=Calls)
    wants_retry: bool = False  # some pod has been left waiting on an extender

    @property
    def profile(self) -> Profile:
        """The cluster's, as its settings stand now."""
        return self.profile_of(self.state)

    def due(self, timers: Timers) -> Iterator[str]:
        """The names whose time has come. The caller ends each timer before it asks for the next."""
        while self.timers_fire and timers and timers[0][0] <= self.now:
            yield timers[0][1]

    @property
    def revision(self) -> int:
        """The revision that this batch will become."""
        return self.state.revision + 1

    def reopen(self, requests: Iterable[str]) -> list[RequestState]:
        """The states of open requests, oldest first. One may list thousands of pods, so ask sparingly."""
        stored = self.state.all(OpenRequest)
        records = sorted((stored[name] for name in requests), key=lambda each: (each.revision, each.name))
        for record in records:
            if record.name not in self.requests:
                self.requests[record.name] = RequestState.reopen(record)
        return [self.requests[record.name] for record in records]

    def fresh_name(self, kind: str, prefix: str) -> str:
        """An unused name such as "default/web-x7k2p". The same state always gives the same one."""
        return self.fresh_names(kind, prefix, 1)[0]

    def fresh_names(self, kind: str, prefix: str, count: int, joint: str = "-") -> list[str]:
        names: dict[str, None] = {}
        while len(names) < count:
            for number in self.state.take("names", count - len(names)):
                scrambled = int.from_bytes(blake2b(b"%d" % number, digest_size=8).digest())
                rest, first = divmod(scrambled, len(_PAIRS))
                rest, second = divmod(rest, len(_PAIRS))
                name = f"{prefix}{joint}{_PAIRS[first]}{_PAIRS[second]}{_NAME_LETTERS[rest % _BASE]}"
                if self.state.get(kind, name) is None:
                    names[name] = None
        return list(names)
