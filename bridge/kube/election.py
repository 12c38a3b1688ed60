"""Elects one bridge to act, on a Lease. As in client-go, no machine's clock is compared with another's."""

import asyncio
import logging
import math
import secrets
import socket
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec

from bridge.fence import Fence, now
from bridge.kube.client import UNREACHABLE, KubeApi, KubeError
from bridge.kube.kinds import Object, Resource
from bridge.kube.watching import Outage
from models.errors import InputError, Problem

log = logging.getLogger("podstow.bridge")

USUAL_LEASE = "kube-system/podstow"
_LEASES = Resource("Lease", "coordination.k8s.io/v1", namespaced=True)
_LEASE_SECONDS = 12  # a standby waits this long after the last renewal that it saw
_WRITE_SECONDS = 8  # a leader writes for this long after one, which leaves its last requests time to land
_RENEW_SECONDS = 2
_POLL_SECONDS = 1
_TRY_SECONDS = 4
_RELEASE_SECONDS = 2


class NotLeader(Exception):
    """Another bridge leads, or may have led since this one did."""


class Election:
    def __init__(self, kube: KubeApi, fence: Fence, lease: str | None) -> None:
        """A Lease that the user named is required. Without the right to the usual one, we run alone."""
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.is_alone = False
        self.terms = 0
        self.won = asyncio.Event()
        self._kube, self._fence = kube, fence
        self._name, self._is_required = lease or USUAL_LEASE, lease is not None
        self._lease: Object = {}  # as last seen
        self._heard_at = -math.inf
        self._free_at = -math.inf
        self._outage = Outage()
        fence.open_until = -math.inf

    @property
    def is_standing_by(self) -> bool:
        return not self.won.is_set() and now() < self._heard_at + _LEASE_SECONDS

    async def keep(self) -> None:
        """Take the Lease if it is free, and renew it through any outage. Raises NotLeader or InputError."""
        while not self.is_alone:
            if (leads := await self._try()) is False:
                raise NotLeader
            await asyncio.sleep(_RENEW_SECONDS if leads else _POLL_SECONDS)

    async def stand_by(self) -> None:
        """Return once the Lease is ours."""
        log.info("Standing by: the Lease %s is held by %s", self._name, self._holder or "nobody")
        while not await self._try():
            await asyncio.sleep(_POLL_SECONDS)

    async def resign(self) -> None:
        """Spares the standby its wait. Call it only once nothing else is running."""
        self._fence.open_until = -math.inf
        if self._holder == self.identity:
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await self._read()
                    if self._holder == self.identity:
                        await self._write({"holderIdentity": ""})

    @property
    def _holder(self) -> str:
        return str(self._lease.get("spec", {}).get("holderIdentity") or "")

    async def _try(self) -> bool | None:
        """Whether we lead, or None if that could not be learned."""
        try:
            async with asyncio.timeout(_TRY_SECONDS):
                return await self._contend()
        except TimeoutError:
            error = KubeError(UNREACHABLE, "Unreachable", "timed out")
        except KubeError as refusal:
            error = refusal
        # Not once any bridge has led: an API server that is starting refuses what it will soon allow.
        if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND) and self._free_at == -math.inf:
            self._run_alone(error)
            return True
        # These two mean that another bridge wrote first.
        is_race = error.status in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
        if not is_race and self._outage.is_news(error):
            log.warning(
                "The Lease %s is out of reach, and nothing is written without it: %s", self._name, error
            )
        return None

    async def _contend(self) -> bool:
        began = now()
        await self._read()
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: Object = {"renewTime": stamp, "leaseDurationSeconds": _LEASE_SECONDS}
        if self._holder != self.identity:
            if self.won.is_set():
                self._fence.open_until = -math.inf
                self.won.clear()
                log.warning("This bridge has lost the Lease %s", self._name)
                return False
            is_released = bool(self._lease) and not self._holder
            # From before the read, in case we were frozen since.
            if not is_released and began < self._free_at:
                return False
            transitions = self._lease.get("spec", {}).get("leaseTransitions", -1) + 1
            spec |= {"holderIdentity": self.identity, "acquireTime": stamp, "leaseTransitions": transitions}
        await self._write(spec)
        self._fence.open_until = began + _WRITE_SECONDS
        if not self.won.is_set():
            self.terms += 1
            self.won.set()
            log.info("Leading as %s, with the Lease %s", self.identity, self._name)
        return True

    async def _read(self) -> None:
        try:
            self._see(await self._kube.request("GET", _LEASES.path(self._name)))
        except KubeError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            self._see(b"{}")

    async def _write(self, spec: Object) -> None:
        """It fails unless the Lease is as last seen. A PUT also creates, under a role for that name alone."""
        metadata = self._lease.get("metadata") or {"name": self._name.partition("/")[2]}
        body = {"metadata": metadata, "spec": self._lease.get("spec", {}) | spec}
        self._see(await self._kube.request("PUT", _LEASES.path(self._name), body))

    def _see(self, reply: bytes) -> None:
        lease, held_before, self._heard_at = msgspec.json.decode(reply), self._holder, now()
        has_changed, self._lease = lease.get("spec") != self._lease.get("spec"), lease
        # The holder of a Lease that was deleted does not know it yet.
        if has_changed and (self._holder or held_before):
            self._free_at = now() + (lease.get("spec", {}).get("leaseDurationSeconds") or _LEASE_SECONDS)

    def _run_alone(self, error: KubeError) -> None:
        if self._is_required:
            message = f"this user cannot hold the Lease {self._name}: {error}"
            raise InputError([Problem(field="--lease", message=message)])
        self.is_alone, self._fence.open_until = True, math.inf
        self.won.set()
        log.warning(
            "Running alone, with no leader election, so start no second bridge. "
            "This user may not get, create and update the Lease %s; deploy/bridge/schedule grants that.",
            self._name,
        )
