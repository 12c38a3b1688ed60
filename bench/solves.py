"""One batch of pods packed by the engine alone, with no service around it."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

import scheduler.packing.proposal  # noqa: F401 (the engine would import it while the clock runs)
from models.batches import Batch, Request
from models.collector import settle_collector
from models.manifests import Source, read_changes
from models.records import SETTINGS_NAME, Cluster
from scheduler import engine
from scheduler.config import Config
from scheduler.state import ClusterState

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Solve:
    result: dict[str, Any]
    seconds: float  # in engine.propose
    peak_mb: float  # of the whole process
    cpu_seconds: float = 0.0  # in engine.propose

    @property
    def cost(self) -> float:
        return float(self.result["cost"]["hourly"])

    @property
    def nodes(self) -> int:
        return sum(each["node_quantity"] for each in self.result["packings"])


def solve(manifests: bytes, packer: Literal["cost", "classic"] = "cost") -> Solve:
    return in_new_process(_solve, manifests, packer)


def in_new_process(function: Callable[..., Value], *arguments: object) -> Value:
    """So that neither caches nor memory carry over from another measure."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _solve(manifests: bytes, packer: Literal["cost", "classic"]) -> Solve:
    settle_collector()
    config, state, now = Config(), ClusterState(), datetime.now(UTC)
    changes = read_changes([Source("workload.json", manifests)], profiles=config.profiles)
    changes = replace(changes, apply=(Cluster(SETTINGS_NAME, packer=packer), *changes.apply))
    batch, seconds = Batch(now, (Request("packed", changes),)), 0.0
    cpu_seconds = 0.0
    while True:
        outcome = engine.decide(state, batch, config).outcomes.get("packed")
        state.commit()
        if outcome and outcome.error:
            raise RuntimeError(outcome.error)
        if outcome and outcome.result:
            return Solve(dict(outcome.result), seconds, _peak_mb(), cpu_seconds)
        start, cpu_start = time.perf_counter(), time.process_time()
        batch = Batch(now, proposal=engine.propose(state, now, config))
        seconds += time.perf_counter() - start
        cpu_seconds += time.process_time() - cpu_start


def _peak_mb() -> float:
    # getrusage would include the peak of the parent, which a process inherits.
    (kibibytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6
