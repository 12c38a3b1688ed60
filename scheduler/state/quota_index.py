"""What each namespace with a quota uses, and which of its pods are held back. Others cost it nothing."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from sortedcontainers import SortedList

from models.disruption import Eviction, Nomination
from models.gangs import OVER_QUOTA
from models.quotas import ElasticQuota, Quota, ResourceQuota, Scope, charge
from models.records import Pod, PriorityClass, Record
from models.specs import PodSpec, Resources
from scheduler.state.index import ClusterIndex


class Alike(NamedTuple):
    """Pods that one quota holds back, and that every quota would judge the same."""

    quota: str
    size: Hashable


def is_charged(pod: Pod) -> bool:
    """To an ElasticQuota. A pod that awaits the packer is, so that no node is bought past the quota."""
    if pod.phase or pod.evicting:
        return False
    return pod.node is not None or (pod.waiting is not None and pod.waiting.packing)


def _add(total: Counter[str], amounts: Mapping[str, int], sign: int) -> None:
    for name, amount in amounts.items():
        total[name] += sign * amount


class Book:
    """One namespace."""

    def __init__(self) -> None:
        self.resource: dict[str, ResourceQuota] = {}
        self.elastic: dict[str, ElasticQuota] = {}
        self.team: ElasticQuota | None = None  # the first of those by name
        self.created: defaultdict[Scope, Counter[str]] = defaultdict(Counter)  # as ResourceQuotas count
        self.charged = Counter[str]()  # as an ElasticQuota counts
        self.placed = Counter[str]()  # the part of that which is on nodes
        self.packing = Counter[str]()  # and the part that awaits the packer
        self.for_packer: set[str] = set()
        self.nominated: set[str] = set()
        self.held: dict[Alike, SortedList[tuple[int, str]]] = {}  # by arrival
        self.held_back = Counter[str]()  # by quota
        self.held_in_gangs = 0  # by its ElasticQuota; these are not parked, so they are in no other count
        self.waiting = 0

    @property
    def is_borrowing(self) -> bool:
        least = self.team.least if self.team else {}
        return any(used > least.get(name, 0) for name, used in self.charged.items() if name != "pods")


class QuotaIndex:
    def __init__(
        self, specs: Mapping[str, PodSpec], index: ClusterIndex, records: Mapping[str, Mapping[str, Record]]
    ) -> None:
        self._specs, self._index, self._records = specs, index, records
        self.books: dict[str, Book] = {}
        # Over all ElasticQuotas.
        self.least = Counter[str]()
        self.charged = Counter[str]()

    def team(self, namespace: str) -> ElasticQuota | None:
        return book.team if (book := self.books.get(namespace)) else None

    def is_promised(self, pod: Pod) -> bool:
        """Whether a pod with no node is charged already, as it awaits the packer or its victims."""
        book = self.books.get(self._specs[pod.spec].namespace)
        return book is not None and (pod.name in book.for_packer or pod.name in book.nominated)

    def resource_quotas(self, namespace: str) -> list[ResourceQuota]:
        book = self.books.get(namespace)
        return [book.resource[name] for name in sorted(book.resource)] if book else []

    def covering(self, spec: PodSpec) -> list[ResourceQuota]:
        if not (quotas := self.resource_quotas(spec.namespace)):
            return []
        scope, default = Scope.of(spec), self._default_class()
        return [each for each in quotas if each.covers(scope, default)]

    def used(self, quota: ResourceQuota) -> Resources:
        default, created = self._default_class(), self.books[quota.namespace].created
        parts = [amounts for scope, amounts in created.items() if quota.covers(scope, default)]
        return {key: sum(each[key] for each in parts) for key in quota.hard}

    def pods_in(self, namespace: str) -> Iterator[Pod]:
        for pod_class in self._index.by_namespace.of(namespace):
            yield from (pod for name in pod_class.pods if type(pod := self._records["Pod"][name]) is Pod)

    def update(self, before: Record | None, after: Record | None) -> None:
        for record, sign in ((before, -1), (after, 1)):
            if type(record) is Pod:
                if book := self.books.get(self._specs[record.spec].namespace):
                    self._file_pod(book, record, sign)
            elif isinstance(record, Eviction | Nomination):
                if book := self.books.get(record.spec.namespace):
                    self._file_hold(book, record, sign)
            elif isinstance(record, Quota):
                self._file_quota(record, present=sign > 0, stays=after is not None)

    def _default_class(self) -> str:
        classes = self._records["PriorityClass"].values()
        defaults = [
            (each.value, each.name) for each in classes if type(each) is PriorityClass and each.global_default
        ]
        return min(defaults)[1] if defaults else ""

    def _file_quota(self, quota: Quota, *, present: bool, stays: bool) -> None:
        book = self.books.get(quota.namespace) or self._open(quota.namespace)
        self._pool(book, -1)
        if not present:
            del (book.elastic if type(quota) is ElasticQuota else book.resource)[quota.name]
        elif type(quota) is ElasticQuota:
            book.elastic[quota.name] = quota
        elif type(quota) is ResourceQuota:
            book.resource[quota.name] = quota
        book.team = book.elastic[min(book.elastic)] if book.elastic else None
        self._pool(book, 1)
        if not (stays or book.elastic or book.resource):
            del self.books[quota.namespace]

    def _open(self, namespace: str) -> Book:
        book = self.books[namespace] = Book()
        for pod in self.pods_in(namespace):
            self._file_pod(book, pod, 1)
        for hold in (*self._records["Eviction"].values(), *self._records["Nomination"].values()):
            if isinstance(hold, Eviction | Nomination) and hold.spec.namespace == namespace:
                self._file_hold(book, hold, 1)
        return book

    def _pool(self, book: Book, sign: int) -> None:
        if book.team:
            _add(self.least, book.team.least, sign)
            _add(self.charged, book.charged, sign)

    def _charge(self, book: Book, spec: PodSpec, sign: int) -> None:
        for total in (book.charged, self.charged) if book.team else (book.charged,):
            _add(total, spec.requests, sign)
            total["pods"] += sign

    def _file_hold(self, book: Book, hold: Eviction | Nomination, sign: int) -> None:
        """Quota is kept for a preemptor or a moved pod's successor, as its room is."""
        if hold.held_node and not (isinstance(hold, Eviction) and hold.phase == "Planned"):
            self._charge(book, hold.spec, sign)
            if isinstance(hold, Nomination):
                (book.nominated.add if sign > 0 else book.nominated.discard)(hold.name)

    def _file_pod(self, book: Book, pod: Pod, sign: int) -> None:
        spec = self._specs[pod.spec]
        if not (spec.forbidden or pod.is_refused_by_quota):
            _add(book.created[Scope.of(spec)], charge(spec, finished=bool(pod.phase)), sign)
        if is_charged(pod):
            self._charge(book, spec, sign)
            _add(book.packing if pod.node is None else book.placed, spec.requests, sign)
        if pod.node is not None or pod.phase:
            return
        book.waiting += sign
        if pod.waiting and pod.waiting.packing:
            (book.for_packer.add if sign > 0 else book.for_packer.discard)(pod.name)
        elif pod.waiting and OVER_QUOTA in pod.waiting.reasons:
            book.held_in_gangs += sign
        elif quota := pod.held_by:
            book.held_back[quota] += sign
            alike = Alike(quota, (*sorted(charge(spec).items()), Scope.of(spec), spec.priority))
            if sign > 0:
                book.held.setdefault(alike, SortedList()).add((pod.arrival, pod.name))
            elif len(book.held[alike]) > 1:
                book.held[alike].remove((pod.arrival, pod.name))
            else:
                del book.held[alike]
