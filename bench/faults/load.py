"""The clients: a seeded mix of requests, each sent under its key until the API has accepted it."""

import itertools
import json
import random
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from bench.faults.rig import Rig, until
from tests import builders
from tests.gangs.harness import job
from tests.sandboxes.harness import pool, sandbox

CLUSTERS = tuple(f"cluster-{number}" for number in range(8))
_REQUESTS_PER_SECOND = 0.3  # beside those that each fault sends
_RESENT_SHARE = 0.15
_MOST_ALIVE = {"Pod": 4, "Deployment": 4, "Job": 2, "BatchSandbox": 2}
_TEAMS = ("red", "blue")
_UNFINISHED = """
    SELECT 1 FROM requests r JOIN clusters c ON c.id = r.cluster_id
    WHERE c.name = :cluster AND r.status IN ('queued', 'packing') AND r.sequence <= :last LIMIT 1
"""


@dataclass(frozen=True, slots=True)
class Letter:
    cluster: str
    key: str
    body: dict[str, Any]


def bodies(chance: random.Random) -> Iterator[dict[str, Any]]:
    """One cluster's requests. They ask for more than its node, limits, quotas and pool can give."""
    yield {
        "apply": [
            builders.settings(
                packWindow={"idle": "50ms", "max": "200ms"},
                maxHourlyCost=4.5,
                consolidation="Act",
                consolidationWindow={"idle": "3s", "max": "10s"},
                evictionCost=0.0001,
                preemption=chance.choice(["First", "LastResort"]),
            ),
            builders.node("fixed", 6),
            builders.instance_type("small", 2, "8Gi", 0.6),
            builders.instance_type("large", 4, "16Gi", 1),
            builders.node_pool(limits={"cpu": 16}, disruption={"consolidateAfter": "0s"}),
            builders.resource_quota({"requests.cpu": "10"}, namespace=_TEAMS[0]),
            *(builders.elastic_quota(team, 5, 8) for team in _TEAMS),
            pool(buffer=(1, 2), size=(1, 4)),
        ]
    }
    alive: dict[str, list[dict[str, str]]] = {kind: [] for kind in _MOST_ALIVE}
    for number in itertools.count():
        kind = chance.choice(list(_MOST_ALIVE))
        names = alive[kind]
        if chance.random() < (len(names) / _MOST_ALIVE[kind]) ** 2:
            yield {"delete": [{"kind": kind} | names.pop(chance.randrange(len(names)))]}
            continue
        made = _made(kind, f"item-{number}", chance)
        namespace = "default" if kind == "BatchSandbox" else chance.choice(["default", *_TEAMS])
        made["metadata"]["namespace"] = namespace
        names.append({"name": made["metadata"]["name"], "namespace": namespace})
        yield {"apply": [made]}


def _made(kind: str, name: str, chance: random.Random) -> Any:
    cpu, priority = chance.choice(["500m", "1", "2", "3"]), chance.choice([0, 0, 100])
    if kind == "Pod":
        return builders.pod(name, cpu, priority=priority)
    if kind == "Deployment":
        return builders.workload(kind, name, chance.choice(["500m", "1"]), replicas=chance.randint(2, 5))
    if kind == "Job":
        return job(name, chance.randint(2, 3), cpu, priority=priority)
    return sandbox(name, chance.randint(1, 2))


def feature_of(event_type: str, detail: str | None, record: str | None) -> str | None:
    """Which of the tally's features an event shows. The last two are JSON."""
    if event_type == "pod.evicted" and json.loads(detail or "{}").get("reason") == "Preemption":
        return "preemptions"
    if event_type == "pod.waiting" and json.loads(record or "{}").get("waiting", {}).get("quota"):
        return "pods held by a quota"
    return {"move.done": "moves", "gang.started": "gangs placed"}.get(event_type)


class Load:
    def __init__(self, rig: Rig, seed: str, breaches: list[str]) -> None:
        self._rig, self._breaches = rig, breaches
        self._chance = random.Random(seed)
        self._bodies = {name: enumerate(bodies(random.Random(f"{seed}/{name}"))) for name in CLUSTERS}
        self._lock = threading.Lock()
        self.http = httpx.Client(trust_env=False)
        self.accepted: dict[str, str] = {}  # the id that each key was given
        self.keyless: set[str] = set()  # the ids of those that went straight to the queue
        self.spared: set[str] = set()  # clusters that the steady load leaves alone for now

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait(self._chance.expovariate(_REQUESTS_PER_SECOND)):
            if (cluster := self._chance.choice(CLUSTERS)) not in self.spared:
                self.send(letter := self.next(cluster))
                if self._chance.random() < _RESENT_SHARE:
                    self.send(letter)

    def next(self, cluster: str) -> Letter:
        with self._lock:
            number, body = next(self._bodies[cluster])
        return Letter(cluster, f"{cluster}/{number}", body)

    def send(self, letter: Letter) -> None:
        until(f"the API to accept {letter.key}", lambda: self.offer(letter) == 202, pause=0.25)

    def offer(self, letter: Letter, seconds: float = 30) -> int | None:
        """The status of one try, or None if no answer came."""
        if (url := self._rig.url) is None:
            return None
        try:
            answer = self.http.post(
                f"{url}/v1/clusters/{letter.cluster}/requests",
                json=letter.body,
                headers={"Idempotency-Key": letter.key},
                timeout=seconds,
            )
        except httpx.TransportError:
            return None
        if answer.status_code == 202:
            given = answer.json()["id"]
            if (first := self.accepted.setdefault(letter.key, given)) != given:
                self._breaches.append(f"key {letter.key} was accepted as {first} and again as {given}")
        elif answer.status_code != 503:
            self._breaches.append(f"key {letter.key} was answered {answer.status_code}: {answer.text[:200]}")
        elif "Retry-After" not in answer.headers:
            self._breaches.append(f"key {letter.key} was answered 503 without Retry-After")
        return answer.status_code

    def settle(self, *clusters: str) -> None:
        """Wait until all that these clusters have stored by now is finished."""
        [(last,)] = self._rig.query("SELECT max(sequence) FROM requests")
        waiting = list(clusters)

        def settled() -> bool:
            while waiting and not self._rig.query(_UNFINISHED, cluster=waiting[-1], last=last):
                waiting.pop()
            return not waiting

        until(f"the requests of {', '.join(clusters)} to finish", settled, pause=0.2)

    def prove(self, *clusters: str) -> None:
        """Wait until each cluster has finished a new request, and all before it."""
        for cluster in clusters:
            self.send(self.next(cluster))
        self.settle(*clusters)

    def audit(self) -> Iterator[str]:
        """Compares what the clients were told with what is stored, which `podstow verify` cannot."""
        promised = dict.fromkeys(self.keyless) | {request: key for key, request in self.accepted.items()}
        for request, key, status, error in self._rig.query(
            "SELECT id, idempotency_key, status, error FROM requests"
        ):
            if request not in promised or promised.pop(request) != key:
                yield f"request {request} is stored under key {key}, and no client was told so"
            if status != "done":
                yield f"request {request} is {status}" + (f": {error}" if error else "")
        for request, key in promised.items():
            yield f"request {request} was accepted under key {key}, and is not stored"
