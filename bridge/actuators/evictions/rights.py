"""Tells the ledger whether this bridge may evict and preempt, so that nothing is bought or held in vain."""

import logging

from msgspec.structs import replace

from bridge.actuators.context import Context
from bridge.actuators.queue import WorkQueue
from bridge.kube.permissions import lacking_for_moves, lacking_for_preemption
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
        self._complaints: list[str] = []
        for kind in ("Cluster", "Bridge"):
            context.ledger.on_change(kind, lambda _: self.doubt())

    async def run(self) -> None:
        await self._queue.run()

    def doubt(self) -> None:
        self._queue.add("The check of the right to evict")

    async def _check(self, name: str) -> None:
        context = self._context
        for_moves, for_victims = (
            await lacking_for_moves(context.kube),
            await lacking_for_preemption(context.kube),
        )
        await context.sender.in_step()
        if (bridge := context.ledger.get(Bridge, SETTINGS_NAME)) and bridge != (
            able := replace(bridge, evicts=not for_moves, preempts=not for_victims)
        ):
            context.sender.report(manifest_of(able))
        settings, complaints = context.ledger.get(Cluster, SETTINGS_NAME), []
        if for_moves and _is_asked(context):
            complaints.append(_complaint("consolidation: Act only advises", for_moves, "evictions"))
        if for_victims and settings and settings.preemption != "Never":
            complaints.append(_complaint("preemption stays off", for_victims, "preemption"))
        for each in complaints:
            if each not in self._complaints:
                log.error("%s", each)
        self._complaints = complaints
        self._queue.add_after(name, _RECHECK_WHILE_LACKING_SECONDS if complaints else _RECHECK_SECONDS)


def _complaint(effect: str, lacking: list[str], component: str) -> str:
    return (
        f"{effect}, since this user may not {', '.join(lacking)}. "
        f"The role in deploy/components/{component} grants that."
    )
