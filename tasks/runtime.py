"""All that a task needs from its process. It is the same in embedded mode and on Redis."""

import threading

from ledger.db.database import Database
from models.manifests.limits import read_limits
from scheduler.config import Config
from tasks.queues import Queues
from tasks.signals import Signals
from tasks.states import DEFAULT_CACHE_MIB, StateCache

_CONCURRENT_DRY_RUNS = 2


class Runtime:
    def __init__(
        self,
        database: Database,
        config: Config,
        queues: Queues,
        signals: Signals,
        *,
        cache_mib: int = DEFAULT_CACHE_MIB,
    ) -> None:
        self.limits = read_limits()
        self.database = database
        self.config = config
        self.queues = queues
        self.signals = signals
        # One cache for each use, so that a long solve or dry run never takes the writer's state away.
        self.decide_states = StateCache(database, cache_mib * 2**20)
        self.pack_states = StateCache(database, cache_mib * 2**20)
        self.dry_run_states = StateCache(database, cache_mib * 2**20)
        # The queues and clusters whose last turn in this process ran out.
        self.overran: set[tuple[str, int]] = set()
        # The queues and clusters of which this process has said that they are too new for it.
        self.left: set[tuple[str, int]] = set()
        # Each dry run in progress holds a whole cluster in memory.
        self.dry_run_slots = threading.Semaphore(_CONCURRENT_DRY_RUNS)
