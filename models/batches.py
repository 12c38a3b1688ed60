"""What goes into the engine and what comes out: the language that it shares with the ledger."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from models.claimants import Claimant
from models.disruption import Consolidation, Reason
from models.records import Record
from models.results import Result
from models.specs import Frozen, PodSpec

BEFORE_ANY_SEARCH = datetime.min.replace(tzinfo=UTC)


class Reference(Frozen, frozen=True):
    kind: str
    name: str


class Changes(Frozen, frozen=True):
    """One valid request. It is carried out in this order: clear, delete, apply."""

    apply: tuple[Record, ...] = ()
    delete: tuple[Reference, ...] = ()
    clear: bool = False  # remove every object of the cluster
    warnings: tuple[str, ...] = ()
    specs: dict[str, PodSpec] = {}  # of the applied pods, by digest
    claimant: Claimant | None = None  # if a claim token sent it; no body can state one


class Request(Frozen, frozen=True):
    id: str
    changes: Changes


class ProposedNode(Frozen, frozen=True):
    node_pool: str
    instance_type: str
    zone: str | None
    capacity_type: str
    pods: tuple[str, ...]
    options: tuple[str, ...] = ()  # types that would do as well, cheapest first
    labels: dict[str, str] = {}  # the values chosen where the NodePool allows several
    group: str = ""  # the nodes that share one are bought together or not at all; without one it stands alone


class ProposedMove(Frozen, frozen=True):
    """A group: the writer takes it whole or not at all."""

    reason: Reason
    old: tuple[str, ...]
    new: tuple[ProposedNode, ...] = ()
    targets: dict[str, str] = {}  # for the pods that go to nodes which are there already
    saving: float = 0.0  # per hour


class ProposedGang(Frozen, frozen=True):
    """A group: the writer gives the gang's members existing nodes and these new ones, or none."""

    name: str
    fits: bool = False  # if not, its nodes are bought only if preemption makes room for the rest
    domain: str | None = None
    nodes: tuple[ProposedNode, ...] = ()
    refusal: str = ""  # for the members that it leaves without a node
    can_buy: bool = False
    lower_bound: float | None = None
    preference_cost: float = 0.0
    unmet: dict[str, str] = {}
    # What to keep from other pods, if only those that overtook the gang are in its way.
    kept_nodes: tuple[str, ...] = ()
    kept_pools: tuple[str, ...] = ()


class Search(Frozen, frozen=True):
    """The answer of one search for moves."""

    covers: datetime | None  # the snapshot's search_joined
    asked_at: datetime | None  # and its search_at
    found: Consolidation | None = None  # None if the search failed
    moves: tuple[ProposedMove, ...] = ()  # in order of priority
    again_at: datetime | None = None  # when time alone may make a move possible, or worth making


class Proposal(Frozen, frozen=True):
    """The packer's answer on a snapshot. The writer checks it against the present."""

    revision: int  # of the snapshot
    packer: str
    arrivals: int = 0  # the snapshot's counter: a pod that arrived later is not the one that was packed
    nodes: tuple[ProposedNode, ...] = ()  # in order of priority
    refusals: dict[str, str] = {}  # why no node can be bought, by pod
    lower_bound: float | None = None
    configuration: str | None = None  # the digest of the packing worker's, which may not be the writer's
    engine_version: str | None = None  # the packing worker's; version 1 left it out
    market: str = ""  # the digest of the offers and prices that it was made for
    search: Search | None = None  # it is then no answer to the pods that wait
    preference_cost: float = 0.0  # what soft rules add to its hourly price
    unmet: dict[str, str] = {}  # why a soft rule is not met, by its digest
    gangs: tuple[ProposedGang, ...] = ()  # in order of priority, and ahead of `nodes`
    deferred: tuple[str, ...] = ()  # waiting pods that it leaves to a later proposal

    @property
    def made_at(self) -> datetime:
        """A time at which the snapshot gives this proposal again. Only a search reads the clock."""
        return self.search.found.time if self.search and self.search.found else BEFORE_ANY_SEARCH

    @property
    def groups(self) -> list[list[ProposedNode]]:
        """In order of priority. The writer takes each whole or not at all."""
        groups: dict[str | int, list[ProposedNode]] = {}
        for position, node in enumerate(self.nodes):
            groups.setdefault(node.group or position, []).append(node)
        return list(groups.values())


class RecordedConfig(Frozen, frozen=True):
    """The operator's configuration as the ledger keeps it."""

    digest: str
    document: str  # JSON, with no secret


class Batch(Frozen, frozen=True):
    now: datetime  # in UTC
    requests: tuple[Request, ...] = ()
    proposal: Proposal | None = None


class Counters(Frozen, frozen=True):
    """The part of a cluster's state that is no object. It is stored with each batch."""

    arrivals: int = 0
    names: int = 0
    rotation: int = 0  # the classic profile's tie-break
    # When the first and the latest of the pods that now wait for the packer began to.
    pack_opened: datetime | None = None
    pack_joined: datetime | None = None
    # The last revision with a change that could overturn a refusal of the packer.
    market_revision: int = 0
    # When the pods that wait on an extender are next tried, and the pause that led up to it.
    retry_at: datetime | None = None
    retry_backoff_seconds: int = 0
    # When the first and the latest change came that no search for moves has seen, and when one is due anyway.
    search_opened: datetime | None = None
    search_joined: datetime | None = None
    search_at: datetime | None = None


class Event(Frozen, frozen=True):
    """One change to one object. Putting each record in turn, or removing on None, rebuilds the state."""

    type: str  # such as "pod.placed"
    kind: str
    name: str
    record: Record | None
    request: str | None = None
    detail: dict[str, Any] | None = None


class Snapshot(Frozen, frozen=True):
    """A cluster as of one revision."""

    revision: int = 0
    counters: Counters = Counters()
    records: tuple[Record, ...] = ()
    specs: dict[str, PodSpec] = {}


class Advance(Frozen, frozen=True):
    """What takes a cluster from an earlier revision to this one."""

    revision: int
    counters: Counters
    events: tuple[Event, ...]
    specs: dict[str, PodSpec] = {}  # may leave out those that the earlier state holds


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Literal["packing", "done", "failed"]
    result: Result | None = None  # when done
    error: str | None = None  # when failed


@dataclass(frozen=True, slots=True)
class Plan:
    """All that one batch changes. The ledger writes it in one transaction, as this revision."""

    revision: int
    counters: Counters
    events: list[Event]
    # The net change of each object, before and after. None means that it does not exist.
    rows: list[tuple[Record | None, Record | None]]
    specs: dict[str, PodSpec]  # those that the engine made itself, from templates
    # Of the batch's requests, and of earlier ones that have now finished.
    outcomes: dict[str, Outcome]
    pack_at: datetime | None  # when to pack or to search for moves; None if there is no call for either
    wake_at: datetime | None  # when to decide again, even with no request
    faults: list[str] = field(default_factory=list)  # for the operator: logged, and stored with the batch
    extender_replies: list[dict[str, Any]] = field(default_factory=list)
