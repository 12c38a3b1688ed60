"""Choosing a pool for a sandbox whose poolRef is "*"."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from models.records import BatchSandbox, Pool, PoolProfile, Waiting
from scheduler.state.sandbox_index import CAPACITY_EXHAUSTED
from scheduler.state.selectors import admits, describe, matches


class Candidate(NamedTuple):
    pool: Pool
    total: int
    allocated: int


def _capacity(sandbox: BatchSandbox, candidate: Candidate, _: PoolProfile) -> Iterator[str]:
    limit = candidate.pool.pool_max
    if limit - candidate.allocated < sandbox.replicas:
        yield f"poolMax is {limit}, with {candidate.allocated} allocated and {sandbox.replicas} wanted"


def _image(sandbox: BatchSandbox, candidate: Candidate, _: PoolProfile) -> Iterator[str]:
    wanted = [image for image in sandbox.template.spec.images if image] if sandbox.template else []
    offered = candidate.pool.template.spec.images
    if wanted and set(wanted).isdisjoint(offered):
        yield f"wants one of the images [{', '.join(wanted)}], the pool has [{', '.join(offered)}]"


def _resource(sandbox: BatchSandbox, candidate: Candidate, _: PoolProfile) -> Iterator[str]:
    if sandbox.template is None:
        return
    for resource, wanted in sorted(sandbox.template.stated_requests.items()):
        offered = candidate.pool.template.stated_requests.get(resource, 0)
        if offered < wanted:
            unit = "m" if resource == "cpu" else ""
            yield f"wants {resource} {wanted}{unit}, the pool has {offered}{unit}"


def _node_selector(sandbox: BatchSandbox, candidate: Candidate, _: PoolProfile) -> Iterator[str]:
    if sandbox.template is None:
        return
    pool, spec = candidate.pool, sandbox.template.spec
    labels = pool.labels | {pair.key: pair.values[0] for pair in pool.template.spec.node_selector}
    for pair in spec.node_selector:
        value = labels.get(pair.key)
        if not admits(pair, value):
            yield f"wants {_label(pair.key, pair.values[0])}, the pool has {_label(pair.key, value)}"
    terms = [term.labels for term in spec.node_terms or ()]
    if terms and not any(term and matches(term, labels) for term in terms):
        wanted = " or ".join(" and ".join(map(describe, term)) or "an empty term" for term in terms)
        keys = sorted({requirement.key for term in terms for requirement in term})
        offered = ", ".join(_label(key, labels.get(key)) for key in keys)
        yield f"wants {wanted}, " + (f"the pool has {offered}" if offered else "which matches no pool")


def _label_selector(sandbox: BatchSandbox, candidate: Candidate, profile: PoolProfile) -> Iterator[str]:
    for key in profile.label_keys:
        ours, theirs = sandbox.labels.get(key), candidate.pool.labels.get(key)
        if ours is None or ours != theirs:
            yield f"the sandbox has {_label(key, ours)}, the pool has {_label(key, theirs)}"


def _label(key: str, value: str | None) -> str:
    return f"no {key}" if value is None else f"{key}={value}"


def _resource_balance(candidate: Candidate, profile: PoolProfile) -> float:
    if not candidate.total:
        return 0.0
    used = candidate.allocated / candidate.total
    return used if profile.strategy == "MostAllocated" else 1 - used


# A predicate gives its objections, and passes if it has none.
PREDICATES: dict[str, Callable[[BatchSandbox, Candidate, PoolProfile], Iterator[str]]] = {
    "capacity": _capacity,
    "image": _image,
    "resource": _resource,
    "nodeselector": _node_selector,
    "labelselector": _label_selector,
}
SCORERS: dict[str, Callable[[Candidate, PoolProfile], float]] = {"resbalance": _resource_balance}


@dataclass(frozen=True, slots=True)
class Choice:
    sandbox: str
    scores: dict[str, float]  # of the eligible pools
    rejected: dict[str, dict[str, str]]  # the others, with a reason for each predicate that they failed

    @property
    def pool(self) -> str | None:
        # Code points sort as their UTF-8 bytes do.
        return min(self.scores, key=lambda name: (-self.scores[name], name), default=None)

    def refusal(self) -> Waiting:
        """Why no pool is eligible."""
        lines = [f"0/{len(self.rejected)} pools are eligible for sandbox {self.sandbox}."]
        for pool, failures in self.rejected.items():
            lines.append(f"  {pool}: " + "; ".join(f"{name}: {why}" for name, why in failures.items()))
        reasons = Counter(name for failures in self.rejected.values() for name in failures)
        full = tuple(pool for pool, failures in self.rejected.items() if list(failures) == ["capacity"])
        if full:
            reasons[CAPACITY_EXHAUSTED] = len(full)
        return Waiting("\n".join(lines), dict(reasons), full_pools=full)


def choose_pool(sandbox: BatchSandbox, candidates: Iterable[Candidate], profile: PoolProfile) -> Choice:
    choice = Choice(sandbox.name, {}, {})
    for candidate in candidates:
        failures = {
            name: reason
            for name in profile.predicates
            if (reason := ", and ".join(PREDICATES[name](sandbox, candidate, profile)))
        }
        if failures:
            choice.rejected[candidate.pool.name] = failures
            continue
        # Not sum(), which from Python 3.12 on rounds differently and could break a tie another way.
        total = 0.0
        for name, weight in profile.scorers:
            total += SCORERS[name](candidate, profile) * weight
        choice.scores[candidate.pool.name] = total
    return choice
