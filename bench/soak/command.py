"""`python -m bench soak`."""

import random
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from bench.faults.rig import Stuck, until
from bench.report import Row, Target, progress, report
from bench.soak import shop
from bench.soak.referee import KINDS, Referee, Rule
from bench.soak.site import Site
from bench.soak.users import Users
from bench.soak.watching import follow

_PRICE, _TAKEOVER = Target(1.1), Target(20, unit=" s")
_REST_SECONDS, _OUTAGE_SECONDS = (5, 25), (1, 12)
_AIM_SECONDS = 60  # how long a fault waits for something to interrupt
_CALM_SECONDS = 10  # how long the end state must last


def soak(
    minutes: Annotated[float, typer.Option(min=0, help="How long changes and faults go on.")] = 20,
    seed: Annotated[int, typer.Option(help="Chooses the changes and the faults.")] = 1,
    settle: Annotated[float, typer.Option(min=1, help="The most minutes for coming to rest after.")] = 20,
) -> None:
    """Roll out, scale and drain while bridges, workers and the API server are killed."""
    folder = Path(tempfile.mkdtemp(prefix="podstow-soak-"))
    progress(f"Starting the servers. The logs are in {folder}")
    try:
        with ExitStack() as exits:
            run = _Run(Site(folder, exits), seed, exits)
            run.churn(minutes * 60)
            rows = list(run.settle(settle * 60))
            counts = run.counts()
        report(rows, f"Seed {seed}, {minutes:g} minutes. {counts}.")
    except BaseException:
        progress(f"The logs are kept in {folder}")
        raise
    shutil.rmtree(folder)


class _Run:
    def __init__(self, site: Site, seed: int, exits: ExitStack) -> None:
        self._site, self._seed = site, seed
        self._referee, self._lock = Referee(), threading.Lock()
        self._users = Users(site.kube, self._referee, seed, self._note)
        self._faults = Counter[str]()
        self._noted_breaches = 0
        self._calming, stopping = threading.Event(), threading.Event()
        self._threads = exits.enter_context(ThreadPoolExecutor(len(KINDS) + 1))
        exits.callback(stopping.set)
        exits.callback(self._calming.set)
        self._jobs: list[Future[None]] = [
            self._threads.submit(follow, site.kube, kind, self._referee, self._lock, stopping)
            for kind in KINDS
        ]

    def churn(self, seconds: float) -> None:
        self._site.kube.create(shop.workloads(self._users.replicas))
        until("the first pods to run", lambda: not self._loose_ends(), 0.5)
        breaking = self._threads.submit(self._break_things)
        self._jobs.append(breaking)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with self._lock:
                self._users.choose()
            self._tick()
        self._calming.set()
        breaking.result()

    def settle(self, seconds: float) -> Iterator[Row]:
        began = unsettled_at = time.monotonic()
        fresh = self._site.fresh_price(self._users.replicas)
        self._note(f"No more changes or faults. A fresh plan costs {fresh:.4f} an hour")
        while True:
            is_done, loose = self._tick(), self._loose_ends()
            with self._lock:
                price, breaches = self._referee.hourly_price(), [*self._referee.breaches, *loose]
            if loose or not is_done or price > fresh * _PRICE.limit:
                unsettled_at = time.monotonic()
            if time.monotonic() > min(unsettled_at + _CALM_SECONDS, began + seconds):
                break
        others = [f"{name} ended by itself" for name in self._site.ended()] + self._site.ledger_faults()
        others += [] if is_done else ["a rollout or drain never finished"]
        for words in (*(f"{rule}: {words}" for rule, words in loose), *others):
            self._note(words)
        found = Counter(rule for rule, _ in breaches)
        for measure, count in (*((rule, found[rule]) for rule in Rule), ("Other faults", len(others))):
            yield Row(measure, str(count), "", "", "none", not count)
        ours = f"{price:.3f} after {unsettled_at - began:.0f} s of rest"
        yield _PRICE.row("The fleet's hourly price", ours, f"{fresh:.3f} for a fresh plan", price / fresh)
        takeovers = self._site.takeovers
        yield _TAKEOVER.row(
            "The standby's slowest takeover", f"{len(takeovers)} in all", "", max(takeovers, default=None)
        )

    def counts(self) -> str:
        parts = (self._users.counts, self._faults, self._referee.counts, self._site.move_counts())
        return "Counts: " + ", ".join(f"{name} {count:,}" for part in parts for name, count in part.items())

    def _tick(self) -> bool:
        """Gives whether the users' changes are all done."""
        time.sleep(1)
        for job in self._jobs:
            if job.done():
                job.result()
        for rule, words in self._referee.breaches[self._noted_breaches :]:
            self._noted_breaches += 1
            self._note(f"{rule}: {words}")
        return self._users.carry_on()

    def _loose_ends(self) -> list[tuple[Rule, str]]:
        with self._lock:
            return list(self._referee.loose_ends(self._users.replicas))

    def _break_things(self) -> None:
        """One fault at a time, and each kind once before any comes again."""
        site, chance = self._site, random.Random(f"faults {self._seed}")
        kinds: dict[str, Callable[[float], None]] = {
            "leader killed": site.kill_leader,
            "leader frozen": site.freeze_leader,
            "both bridges killed": site.kill_bridges,
            "workers killed": site.kill_workers,
            "API server killed": site.kill_api_server,
        }
        while True:
            for name in chance.sample(list(kinds), len(kinds)):
                self._calming.wait(chance.uniform(*_REST_SECONDS))
                self._await_work(chance.uniform(0, 6))
                if self._calming.is_set():
                    return
                if ended := site.ended():
                    raise Stuck(f"{', '.join(ended)} ended with no fault")
                self._note(f"Fault: {name}")
                kinds[name](chance.uniform(*_OUTAGE_SECONDS))
                self._faults[name] += 1
                site.await_recovery()
                self._note("One bridge leads and one stands by")

    def _await_work(self, delay_seconds: float) -> None:
        """Return a little way into a purchase or a move."""
        deadline = time.monotonic() + _AIM_SECONDS
        while time.monotonic() < deadline and not self._calming.wait(0.1):
            with self._lock:
                if self._referee.is_busy():
                    break
        self._calming.wait(delay_seconds)

    def _note(self, words: str) -> None:
        progress(line := f"{datetime.now(UTC):%H:%M:%S} {words}")
        with (self._site.folder / "soak.log").open("a") as log:
            print(line, file=log)
