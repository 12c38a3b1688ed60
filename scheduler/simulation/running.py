"""Plays a timeline of requests through the engine, and bills what it buys."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec.structs import replace

from models.batches import Changes, Request
from models.records import SETTINGS_NAME, Bridge, Cluster, Node, Pod
from models.simulations import Sample, Simulation
from scheduler.config import Config
from scheduler.controllers.placer import is_ours
from scheduler.disruption.blockers import tenants
from scheduler.disruption.consolidation.worth import Appraisal
from scheduler.engine import Loop
from scheduler.framework.cycle import Forbidden
from scheduler.packing.fitting import Fitting
from scheduler.simulation.claims import Claims
from scheduler.simulation.world import World
from scheduler.state import ClusterState

SAMPLE_SECONDS = 600
_NAMES = re.compile(r"\S*[-/\d]\S*")  # all that sets warnings of one kind apart
_HOUR, _DAY = 3600, 86400


class Step(NamedTuple):
    at: float  # seconds from the start
    changes: Changes
    source: str = ""  # for an error to name


class Terms(NamedTuple):
    start: datetime  # cron schedules and times in manifests are read against it
    boot: float = 60  # seconds from a node's launch until it runs pods
    restart: float = 30  # seconds from a pod's landing until it is ready
    settings: Mapping[str, Any] = {}  # fields of the Cluster record, which win over the timeline's own


def simulate(
    steps: Iterable[Step], terms: Terms, config: Config, progress: Callable[[float], None] = lambda at: None
) -> Simulation:
    """The steps are in order of time, and the last marks the end. Raises Forbidden."""
    run = _Run(terms, config)
    for step in steps:
        while (due := run.due_at) < step.at:
            run.advance(due)
            progress(due)
        run.advance(step.at, step)
        progress(step.at)
    return run.result()


class _Run:
    def __init__(self, terms: Terms, config: Config) -> None:
        self._terms = terms
        self._config = config
        self._state = state = ClusterState()
        self._loop = Loop(state, config)
        self._world = World(state, terms.boot, terms.restart)
        self._claims = Claims(state)
        self._now = 0.0
        self._requests = 0
        self._floors: list[float] = []
        self._sampled: tuple[object, float] = None, 0.0
        self._warnings: dict[str, tuple[str, int]] = {}  # the first of each kind, and how many differ from it
        self.advance(0, Step(0, Changes((Cluster(SETTINGS_NAME),))))

    @property
    def due_at(self) -> float:
        engine = (self._loop.due_at - self._terms.start).total_seconds() if self._loop.due_at else None
        return min(time for time in (engine, self._world.due_at, self._next_sample) if time is not None)

    @property
    def _next_sample(self) -> float:
        return len(self._floors) * SAMPLE_SECONDS

    def advance(self, now: float, step: Step | None = None) -> None:
        self._now, moment = now, self._terms.start + timedelta(seconds=now)
        # The world's reports are about the cluster as it stands, so they go first.
        changes = [*self._world.report(now), step and self._as_simulated(step.changes)]
        requests = tuple(Request(str(self._requests + n), each) for n, each in enumerate(changes) if each)
        self._requests += len(changes)
        if requests or (self._loop.due_at and self._loop.due_at <= moment):
            plan = self._loop.step(moment, requests)
            self._world.see(plan.events, now)
            self._claims.see(plan.events, now)
            self._warn(plan.faults)
            for outcome in plan.outcomes.values():
                if outcome.error:
                    raise Forbidden(
                        f"{step.source}: {outcome.error}" if step and step.source else outcome.error
                    )
                self._warn(outcome.result["warnings"] if outcome.result else ())
        elif now >= self._next_sample:
            self._sample()

    def _warn(self, warnings: Iterable[str]) -> None:
        for text in warnings:
            first, others = self._warnings.setdefault(kind := _NAMES.sub("", text), (text, 0))
            self._warnings[kind] = first, others + (text != first)

    def _as_simulated(self, changes: Changes) -> Changes:
        """Nodes and pods are reported ready by the world, whatever the timeline's settings say."""
        applied = [each for each in changes.apply if not isinstance(each, Bridge)]
        if changes.clear or any(each.kind == "Cluster" for each in changes.delete):
            applied.insert(0, Cluster(SETTINGS_NAME))
        patience = timedelta(seconds=self._terms.boot + 1)
        for position, each in enumerate(applied):
            if isinstance(each, Cluster):
                timeout = max(each.launch_timeout, patience)
                applied[position] = replace(
                    each, readiness="Reported", launch_timeout=timeout, **self._terms.settings
                )
        return replace(changes, apply=tuple(applied))

    def _sample(self) -> None:
        """The floor is of the pods that are on bought nodes, or wait for one."""
        state = self._state
        bought = [node for _, node in sorted(state.all(Node).items()) if node.purchase]
        pending = (state.all(Pod)[name] for name in sorted(state.index.awaiting_packer))
        pods = [
            *(pod for node in bought for pod in tenants(state, node.name)),
            *filter(lambda pod: is_ours(pod, state), pending),
        ]
        fitting = Fitting(state, self._config.profile_of(state))
        if (key := (fitting.market, sorted(pod.spec for pod in pods))) != self._sampled[0]:
            self._sampled = key, Appraisal(pods, fitting).floor
        self._floors.append(self._sampled[1])

    def _hourly(self, spans: Iterable[tuple[float, float, float | None]]) -> list[float]:
        """The mean cost from each sample to the next, of things with a price, a start and an end."""
        end, spent = self._now, [0.0] * len(self._floors)
        for price, since, ended in spans:
            until = end if ended is None else ended
            for number in range(int(since // SAMPLE_SECONDS), math.ceil(until / SAMPLE_SECONDS)):
                at = number * SAMPLE_SECONDS
                spent[number] += price * (min(until, at + SAMPLE_SECONDS) - max(since, at))
        return [
            round(amount / min(SAMPLE_SECONDS, end - number * SAMPLE_SECONDS), 6)
            for number, amount in enumerate(spent)
        ]

    def _samples(self) -> list[Sample]:
        """Pods may go between two samples, so the floor is held to the cost."""
        nodes, spells = self._world.nodes.values(), self._claims.spells
        costs = self._hourly((node["price"], node["launched"], node["terminated"]) for node in nodes)
        samples: list[Sample] = [
            {"at": number * SAMPLE_SECONDS, "cost": cost, "floor": min(round(floor, 6), cost)}
            for number, (cost, floor) in enumerate(zip(costs, self._floors, strict=True))
        ]
        if spells:
            idle = self._hourly((spell.price, spell.since, spell.until) for spell in spells)
            for sample, cost in zip(samples, idle, strict=True):
                sample["idle"] = cost
        return samples

    def result(self) -> Simulation:
        world, end, settings = self._world, self._now, self._state.settings

        def length(since: float, until: float | None) -> float:
            return (end if until is None else until) - since

        nodes = list(world.nodes.values())
        stays = [each for each in world.stays if length(each["since"], each["until"]) > 0]
        lived = math.fsum(length(life.since, life.until) for life in world.lives)
        ran = math.fsum(length(each["since"], each["until"]) for each in stays)
        waits = [
            length(life.since, life.until if life.first_ran is None else life.first_ran)
            for life in world.lives
        ]
        samples = self._samples()
        bill = math.fsum(node["price"] * length(node["launched"], node["terminated"]) for node in nodes)
        floor = math.fsum(each["floor"] * min(SAMPLE_SECONDS, end - each["at"]) for each in samples)
        return {
            "consolidation": settings.consolidation,
            "eviction_cost": settings.eviction_cost,
            "seconds": end,
            "bill": round(bill / _HOUR, 6),
            "lower_bound": round(min(floor, bill) / _HOUR, 6),  # the samples are rounded
            "evictions": world.evictions,
            "evictions_per_pod_day": round(world.evictions * _DAY / lived, 4) if lived else 0.0,
            "moves": world.moves,
            "nodes_launched": len(nodes),
            "pod_time_running": round(ran / lived, 6) if lived else 1.0,
            "mean_wait": round(math.fsum(waits) / len(waits), 3) if waits else 0.0,
            "longest_wait": round(max(waits, default=0), 3),
            "never_ran": sum(life.first_ran is None and life.until is None for life in world.lives),
            "pools": self._claims.results(end),
            "warnings": [
                text + (f" (and {more:,} more like it)" if more else "")
                for text, more in self._warnings.values()
            ],
            "samples": samples,
            "history": {
                "nodes": nodes,
                "stays": stays,
                "claims": self._claims.claims,
                "buffers": self._claims.buffers,
            },
        }
