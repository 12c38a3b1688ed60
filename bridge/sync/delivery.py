"""Gets a batch into the ledger. A request is all or nothing, so a change that spoils one is taken out."""

import asyncio
import itertools
import logging
import re
from collections.abc import Callable
from http import HTTPStatus
from uuid import uuid4

from bridge.actuators.queue import back_off
from bridge.service.client import Refused, Reply, Service
from bridge.sync.batches import Change, halves, request_body
from bridge.sync.reading import Reading
from models.warnings import EXPIRED, fails_strict

log = logging.getLogger("podstow.bridge")

# Takes a change that cannot be applied and the cause, and gives the changes to send in its place.
Rejecter = Callable[[Change, str], list[Change]]

_NAMED = re.compile(r"\b([A-Z]\w+) ([a-z0-9](?:[a-z0-9./-]*[a-z0-9])?)")


class Delivery:
    def __init__(self, service: Service, reject: Rejecter) -> None:
        self.revision = 0  # of the last request that was applied
        self._service = service
        self._reject = reject
        self._packing: asyncio.Queue[str] = asyncio.Queue()

    async def insist(self, batch: list[Change]) -> None:
        """Send what cannot be at fault until it is applied. By then, so is all that was queued before it."""
        for failures in itertools.count(1):
            if (error := await self._submit(batch)) is None:
                return
            log.error("The service fails even a request that holds no object: %s", error)
            await asyncio.sleep(back_off(failures + 3))

    async def deliver(self, batch: list[Change], is_current: Callable[[Change], bool] = bool) -> None:
        """Raises Refused if the fault is not the batch's, as with a token that was revoked.

        `is_current` is asked before each try, since rejecting one change may outdate another.
        """
        is_last_try = False
        while batch := list(filter(is_current, batch)):
            causes: dict[int, str] = {}
            try:
                if (error := await self._submit(batch)) is None:
                    return
                named = set(_NAMED.findall(error))
                causes = {index: error for index, each in enumerate(batch) if (each.kind, each.name) in named}
                if not causes:
                    await self.insist([])  # while everything fails, no change is to blame
                    if len(batch) == 1 and not is_last_try:
                        is_last_try = True
                        continue
            except Refused as refusal:
                if refusal.status not in (
                    HTTPStatus.UNPROCESSABLE_ENTITY,
                    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                ):
                    raise
                error, causes = str(refusal), _unreadable(batch)
            if not causes and len(batch) > 1:
                first, batch = halves(batch)
                await self.deliver(first, is_current)
                continue
            causes = causes or {0: error}
            batch = [
                sent
                for index, change in enumerate(batch)
                for sent in (self._reject(change, causes[index]) if index in causes else [change])
            ]

    async def log_late_warnings(self) -> None:
        """A request has its warnings only once it is packed, and the next one does not wait for that."""
        while True:
            try:
                _log_warnings(await self._service.finished(await self._packing.get()))
            except Refused as error:
                if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                    raise

    async def _submit(self, batch: list[Change]) -> str | None:
        """Why it failed, or None."""
        reply = await self._service.submit(request_body(batch), f"bridge-{uuid4().hex}")
        if reply.status == "failed":
            return reply.error or "it failed"
        self.revision = reply.revision or 0
        if reply.status == "packing":
            self._packing.put_nowait(reply.id)
        _log_warnings(reply)
        return None


def _unreadable(batch: list[Change]) -> dict[int, str]:
    """A refusal lists only its first problems, so the batch is read here."""
    reading = Reading()
    return {
        index: fault
        for index, each in enumerate(batch)
        if each.manifest and (fault := reading.fault(each.kind, each.manifest))
    }


def _log_warnings(reply: Reply) -> None:
    # The others say that a pod of another scheduler was left alone.
    for warning in filter(fails_strict, reply.warnings):
        if not warning.endswith(EXPIRED):  # which is how the bridge itself ends a sandbox
            log.warning("%s", warning, extra={"requests": [reply.id], "revision": reply.revision})
