"""Several rigs side by side, each under load and a seeded series of faults, and then checked."""

import random
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from bench.faults.kinds import ROUNDS, Kind, Round
from bench.faults.load import CLUSTERS, Load, feature_of
from bench.faults.rig import Layout, Rig
from bench.faults.scene import Missed, Scene
from bench.faults.tally import Tally

LEASE_SECONDS = 2
_TRIES = 3
# Its faults are quick and dear, so left alone it would take a third of the CPU time.
_EMBEDDED_SHARE = 0.03


class Campaign:
    """Runs each round once, then draws rounds by weight until enough faults have landed."""

    def __init__(
        self,
        folder: Path,
        faults: int,
        seed: int,
        stacks: int,
        rounds: Sequence[Round] = ROUNDS,
        build: Path | None = None,
        lease_seconds: int = LEASE_SECONDS,
    ) -> None:
        """`stacks` rigs on Redis, every second with replicas, run beside one that is embedded."""
        self._faults, self._seed, self._build, self._lease_seconds = faults, seed, build, lease_seconds
        self._lock = threading.Lock()
        self.stopping = threading.Event()  # no further round begins
        self.recoveries: dict[str, list[float]] = {kind.name: [] for each in rounds for kind in each.kinds}
        self.missed = Counter[str]()
        self.events = Counter[str]()  # by type, which shows what the load made the engine do
        self.features = Counter[str]()
        self.verified_requests = 0
        self._breaches: defaultdict[str, list[str]] = defaultdict(list)
        layouts: list[Layout] = ["replicated" if number % 2 else "single" for number in range(stacks)]
        layouts.append("embedded")
        menus = [[each for each in rounds if layout in each.layouts] for layout in layouts]
        firsts: list[list[Round]] = [[] for _ in layouts]
        # Those that only one layout can run are dealt first, so that the others even out the hands.
        for each in sorted(rounds, key=lambda each: len(each.layouts)):
            min((first for first, menu in zip(firsts, menus, strict=True) if each in menu), key=len).append(
                each
            )
        self._threads = [
            threading.Thread(target=self._run_rig, args=(folder / f"{number}-{layout}", layout, first, menu))
            for number, (layout, first, menu) in enumerate(zip(layouts, firsts, menus, strict=True))
            if menu
        ]
        self._running = len(self._threads)

    @property
    def landed(self) -> int:
        return sum(map(len, self.recoveries.values()))

    @property
    def breaches(self) -> list[str]:
        return [f"{name}: {each}" for name, found in sorted(self._breaches.items()) for each in found]

    @property
    def running(self) -> bool:
        return self._running > 0

    def tally(self) -> Tally:
        return Tally(
            [self._seed],
            self._lease_seconds,
            self.recoveries,
            dict(self.missed),
            [f"seed {self._seed}, {each}" for each in self.breaches],
            dict(self.events),
            dict(self.features),
            self.verified_requests,
        )

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _run_rig(self, folder: Path, layout: Layout, first: list[Round], menu: list[Round]) -> None:
        breaches, seed = self._breaches[folder.name], f"{self._seed}/{folder.name}"
        try:
            with ExitStack() as exits:
                rig = Rig(folder, layout, self._build, self._lease_seconds)
                rig.open(exits)
                load = Load(rig, seed, breaches)
                exits.enter_context(load.http)
                load.prove(*CLUSTERS)
                try:
                    self._under_load(rig, load, seed, first, menu)
                    load.prove(*CLUSTERS)
                finally:
                    breaches += self._check(rig, load)
        # Even pytest's skip, by which a server says that it is missing: no rig may pass by ending early.
        except BaseException as error:
            breaches.append(f"the run ended early: {type(error).__name__}: {error}")
        finally:
            with self._lock:
                self._running -= 1

    def _under_load(self, rig: Rig, load: Load, seed: str, first: list[Round], menu: list[Round]) -> None:
        chance, quiet = random.Random(f"{seed}/faults"), threading.Event()
        with ThreadPoolExecutor(len(CLUSTERS) + 1) as threads:
            steady = threads.submit(load.run, quiet)
            try:
                for each in self._rounds(chance, first, menu, rig.embedded):
                    strikes = []
                    for kind, cluster in zip(
                        each.kinds, chance.sample(CLUSTERS, len(CLUSTERS)), strict=False
                    ):
                        own = random.Random(chance.random())
                        scene = Scene(rig, load, cluster, own, self._breaches[rig.folder.name])
                        strikes.append(threads.submit(self._strike, kind, scene))
                    for strike in strikes:
                        strike.result()
            finally:
                quiet.set()
            steady.result()

    def _rounds(
        self, chance: random.Random, first: list[Round], menu: list[Round], paced: bool
    ) -> Iterator[Round]:
        for each in first:
            if not self.stopping.is_set():
                yield each
        while self.landed < self._faults and not self.stopping.is_set():
            own = sum(len(self.recoveries[each.kinds[0].name]) for each in menu)
            if paced and self._running > 1 and own > _EMBEDDED_SHARE * self.landed:
                self.stopping.wait(0.5)
            else:
                yield chance.choices(menu, [each.weight for each in menu])[0]

    def _strike(self, kind: Kind, scene: Scene) -> None:
        for _ in range(_TRIES):
            try:
                return self.recoveries[kind.name].append(kind.inflict(scene))
            except Missed:
                with self._lock:
                    self.missed[kind.name] += 1
            except Exception as error:
                raise RuntimeError(f"{kind.name}, on {scene.cluster}: {error!r}") from error
        return None

    def _check(self, rig: Rig, load: Load) -> list[str]:
        found = [f"{name} ended by itself" for name in rig.ended()]
        verdict = rig.command("verify", "--drained")
        if verdict.returncode or verdict.stdout.count(": no breach\n") != len(CLUSTERS):
            found.append(f"podstow verify exited {verdict.returncode}:\n{verdict.stdout}{verdict.stderr}")
        replayed = rig.command("replay")
        if replayed.returncode or replayed.stdout.count(": no difference in ") != len(CLUSTERS):
            found.append(f"podstow replay exited {replayed.returncode}:\n{replayed.stdout}{replayed.stderr}")
        found += load.audit()
        events = rig.query("SELECT type, CAST(detail AS text), CAST(record AS text) FROM events")
        with self._lock:
            self.events.update(event.type for event in events)
            self.features.update(filter(None, (feature_of(*event) for event in events)))
            self.verified_requests += len(load.accepted) + len(load.keyless)
        return found
