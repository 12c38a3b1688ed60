"""The pack queue's work: solve on a snapshot, and leave the answer for the cluster's writer."""

import logging
import time

from msgspec.structs import replace

from ledger.formats import require_known
from ledger.queue.backlog import store_proposal
from ledger.queue.crash_counts import begin_attempt
from ledger.queue.leases import Lease
from ledger.store.configurations import store_configuration
from ledger.store.history import Head, read_head
from models.batches import Proposal, Search
from models.records import Pod
from scheduler import engine
from tasks.failures import DEATHS_TO_BLAME, DEATHS_TO_SUSPECT, EngineFailed, blamed_on_engine, killed_workers
from tasks.log_fields import about
from tasks.runtime import Runtime

PACKING_FAILED = "No node was bought, since packing failed"

log = logging.getLogger("podstow.pack")


def pack_once(runtime: Runtime, cluster_id: int, lease: Lease | None = None) -> None:
    with runtime.database.read_each() as connection:
        head = read_head(connection, cluster_id)
    # A batch since the lease was taken may have moved the window.
    if head is None or head.pack_at is None or head.pack_at > head.now:
        return
    require_known(head.name, head.format)
    started = time.perf_counter()
    try:
        if lease and lease.takeovers >= DEATHS_TO_SUSPECT:
            deaths = begin_attempt(runtime.database, lease, "pack")
            if deaths >= DEATHS_TO_BLAME:
                raise killed_workers(deaths)
        with runtime.pack_states.checkout(head) as held, blamed_on_engine():
            proposal = engine.propose(held.state, head.now, runtime.config)
    except EngineFailed as failure:
        log.exception("The packer failed on cluster %s", head.name, extra=about(head))
        proposal = refusal(runtime, head, failure)
    seconds = time.perf_counter() - started
    if recorded := runtime.config.recorded:
        store_configuration(runtime.database, recorded)
    made_by = {"configuration": recorded and recorded.digest, "engine_version": engine.ENGINE_VERSION}
    store_proposal(runtime.database, cluster_id, replace(proposal, **made_by), seconds)
    runtime.queues.wake("decide", cluster_id)
    log.info("Made a proposal", extra=about(head, seconds=round(seconds, 6)))


def refusal(runtime: Runtime, head: Head, failure: EngineFailed) -> Proposal:
    """A proposal that buys nothing and tells each waiting pod why, so that its request can finish.

    A search for moves that fails finds nothing, and is not tried again until the cluster changes.
    """
    with runtime.pack_states.checkout(head) as held:
        state = held.state
        if engine.is_time_to_search(state, head.now):
            return Proposal(
                state.revision,
                state.settings.packer,
                search=Search(state.counters.search_joined, state.counters.search_at),
            )
        waiting = sorted(pod.name for pod in state.all(Pod).values() if pod.waiting and pod.waiting.packing)
        cause = f"{PACKING_FAILED}: {failure}"
        refusals = dict.fromkeys(waiting, cause)
        return Proposal(state.revision, state.settings.packer, state.counters.arrivals, refusals=refusals)
