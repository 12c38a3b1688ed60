"""New pods for pools and sandboxes, and the requests that they are made for."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec.structs import replace

from models.addresses import named_ports
from models.labels import POOL_NAME, POOL_REVISION
from models.records import BatchSandbox, Claim, Pod, Pool, Template
from models.specs import PodSpec
from scheduler.controllers.sandboxes.causes import MOST_NAMED, Causes
from scheduler.framework.cycle import Cycle, RequestState
from scheduler.state import ClusterState
from scheduler.state.admission import admit


def spec_for(maker: Pool | BatchSandbox, template: Template, state: ClusterState) -> PodSpec:
    namespace, _, name = maker.name.partition("/")
    labels = template.spec.labels
    if isinstance(maker, Pool):
        labels = labels | {POOL_NAME: name, POOL_REVISION: template.revision}
    spec = replace(template.spec, namespace=namespace, labels=labels, controller=f"{maker.kind}/{name}")
    return admit(spec, state)


class PodMaker:
    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self.causes = Causes(cycle.state)

    @cached_property
    def _new_requests(self) -> defaultdict[tuple[type, str], list[RequestState]]:
        requests: defaultdict[tuple[type, str], list[RequestState]] = defaultdict(list)
        for request in self._cycle.requests.values():
            if request.revision == self._cycle.revision:
                for name in request.pools:
                    requests[Pool, name].append(request)
                for name in request.sandboxes:
                    requests[BatchSandbox, name].append(request)
        return requests

    def _requests(self, kind: type, name: str) -> list[RequestState]:
        """The unanswered requests that applied this pool or sandbox, oldest first."""
        index = self._cycle.state.sandbox_index
        earlier = (index.open_for_pool if kind is Pool else index.open_for_sandbox).of(name)
        return self._cycle.reopen(earlier) + self._new_requests.get((kind, name), [])

    def for_pool(self, pool: Pool, count: int) -> None:
        """A refill of the buffer, with no sandbox short and the pool not applied, is for no request."""
        state = self._cycle.state
        sandboxes, book = state.all(BatchSandbox), state.sandbox_index.book(pool.name)
        requests = {request_state.id: request_state for request_state in self._requests(Pool, pool.name)}
        request, detail = next(reversed(requests), None), None
        if claims := [name for _, name in islice(book.needy, MOST_NAMED)]:
            request = sandboxes[claims[0]].request
            detail = {"pool": pool.name, "claims": claims, "claim_count": len(book.needy)}
            applied = {name for kind, name in self._new_requests if kind is BatchSandbox}
            for name in sorted(applied.union(state.sandbox_index.open_for_sandbox)):
                sandbox = sandboxes.get(name)
                if sandbox and sandbox.pool == pool.name and sandbox.missing:
                    requests.update(
                        (request_state.id, request_state)
                        for request_state in self._requests(BatchSandbox, name)
                    )
        self._make(
            self._of_pool(pool, request), self.causes.of_growth(pool.name, count), requests.values(), detail
        )

    def for_whole_claim(self, pool: Pool, sandbox: BatchSandbox, count: int) -> None:
        requests = [*self._requests(Pool, pool.name), *self._requests(BatchSandbox, sandbox.name)]
        detail = {"pool": pool.name, "claims": [sandbox.name], "claim_count": 1}
        causes: list[Claim | None] = [Claim(sandbox.name, sandbox.request)] * count
        self._make(self._of_pool(pool, sandbox.request), causes, requests, detail)

    def successor(self, pool: Pool, move: str) -> str:
        """One more pod, to stand in for a spare one that the move removes."""
        return self._make(self._of_pool(pool, None), [None], (), {"pool": pool.name, "move": move})[0]

    def _of_pool(self, pool: Pool, request: str | None) -> Pod:
        model = self._model(pool, pool.template, request)
        return replace(model, pool=pool.name, pool_revision=pool.template.revision)

    def for_sandbox(self, sandbox: BatchSandbox, template: Template, count: int) -> None:
        model = replace(self._model(sandbox, template, sandbox.request), pool_revision=template.revision)
        self._make(model, [None] * count, self._requests(BatchSandbox, sandbox.name), None)

    def _model(self, maker: Pool | BatchSandbox, template: Template, request: str | None) -> Pod:
        spec = self._cycle.state.add_spec(spec_for(maker, template, self._cycle.state))
        return Pod(
            maker.name,
            spec,
            created=self._cycle.now,
            request=request,
            maker=f"{maker.kind}/{maker.name}",
            ports=named_ports(template.manifest.get("spec", {})),
        )

    def _make(
        self,
        model: Pod,
        causes: list[Claim | None],
        requests: Iterable[RequestState],
        detail: dict[str, Any] | None,
    ) -> list[str]:
        """One pod for each cause."""
        state = self._cycle.state
        names = dict.fromkeys(self._cycle.fresh_names("Pod", model.name, len(causes)))
        for name, arrival, cause in zip(names, state.take("arrivals", len(causes)), causes, strict=True):
            pod = replace(model, name=name, arrival=arrival, cause=cause)
            state.put("pod.created", pod, model.request, detail)
        for request in requests:
            request.pods.update(names)
        return list(names)
