"""Records what each quota's namespace uses, once a batch has settled."""

from collections.abc import Iterator

from models.quotas import QuotaStatus, QuotaUse
from scheduler.controllers import Controller
from scheduler.framework.cycle import Cycle
from scheduler.state.journal import Reader


class QuotaStatuses(Controller):
    waits_for_the_others = True

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._reader = Reader(cycle.state.journal)

    def step(self) -> None:
        state, books, statuses = self._state, self._state.quotas.books, self._state.all(QuotaStatus)
        if not (books or statuses):
            return
        events = [event for event, _ in self._reader.unread()]
        touched = {event.name.partition("/")[0] for event in events if event.kind != QuotaStatus.__name__}
        if any(event.kind == "PriorityClass" for event in events):
            touched.update(books)
        for namespace in sorted(touched):
            if book := books.get(namespace):
                state.put("quota.status", QuotaStatus(namespace, tuple(self._uses(namespace)), book.waiting))
            elif namespace in statuses:
                state.remove("quota.status", statuses[namespace])

    def _uses(self, namespace: str) -> Iterator[QuotaUse]:
        quotas = self._state.quotas
        book = quotas.books[namespace]
        if team := book.team:
            most = team.most or {}
            named = {
                *team.least,
                *most,
                *(name for name, used in book.charged.items() if used and name != "pods"),
            }
            used = {name: book.charged[name] for name in sorted(named)}
            held = book.held_back[team.title] + book.held_in_gangs
            yield QuotaUse("ElasticQuota", team.name, used, team.least, most, held)
        for each in quotas.resource_quotas(namespace):
            yield QuotaUse(
                "ResourceQuota", each.name, quotas.used(each), {}, each.hard, book.held_back[each.title]
            )
