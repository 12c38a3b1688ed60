"""Tells the ledger whether this bridge may evict, so that no move buys nodes in vain."""

import logging

from msgspec.structs import replace

from bridge.actuators.context import Context
from bridge.actuators.queue import WorkQueue
from bridge.kube.permissions import lacking_for_moves
from bridge.sync.joining import manifest_of
from models.records import SETTINGS_NAME, Bridge, Cluster

log = logging.getLogger("podstow.bridge")

_RECHECK_SECONDS, _RECHECK_WHILE_LACKING_SECONDS = 60, 5


def _is_asked(context: Context) -> bool:
    settings = context.ledger.get(Cluster, SETTINGS_NAME)
    return settings is not None and settings.consolidation == "Act"


def acts(context: Context) -> bool:
    bridge = context.ledger.get(Bridge, SETTINGS_NAME)
    return _is_asked(context) and bridge is not None and bridge.evicts


class Rights:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue(self._check, 1)
        self._complaint: list[str] = []
        for kind in ("Cluster", "Bridge"):
            context.ledger.on_change(kind, lambda _: self.doubt())

    async def run(self) -> None:
        await self._queue.run()

    def doubt(self) -> None:
        self._queue.add("The check of the right to evict")

    async def _check(self, name: str) -> None:
        context = self._context
        lacking = await lacking_for_moves(context.kube)
        await context.sender.in_step()
        if (bridge := context.ledger.get(Bridge, SETTINGS_NAME)) and bridge.evicts == bool(lacking):
            context.sender.report(manifest_of(replace(bridge, evicts=not lacking)))
        complaint = lacking if _is_asked(context) else []
        if complaint and complaint != self._complaint:
            log.error(
                "consolidation: Act only advises, since this user may not %s. "
                "The role in deploy/components/evictions grants that.",
                ", ".join(complaint),
            )
        self._complaint = complaint
        self._queue.add_after(name, _RECHECK_WHILE_LACKING_SECONDS if complaint else _RECHECK_SECONDS)
