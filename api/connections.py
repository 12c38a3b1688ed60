"""Closing the connections of clients that stall, and making room for new ones. uvicorn does neither."""

import asyncio
import socket
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Literal

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from api.access import PROBES, is_revoked
from api.capacity import COME_BACK, Capacity
from api.keyring import Keyring
from api.replies import reply
from models.items import Refusal

# Less than this does not count as progress, so that a drip cannot hold a connection.
_BODY_STEP_BYTES = 1024
_MAX_HEAD_BYTES = 2**20
# The kernel would take megabytes for a client that reads nothing, and hide whether it does.
_UNSENT_BYTES = 128 * 1024
_FULL = "This API process has as many connections as its limit on open files allows."


class Doorman:
    """What the connections of one server share."""

    def __init__(self, capacity: Capacity, keyring: Keyring, stall_seconds: int) -> None:
        self.capacity = capacity
        self.keyring = keyring
        self.stall_seconds = stall_seconds
        # Those on which it is the client's turn, the longest without progress first.
        self.awaited: dict[Connection, None] = {}
        self._looked_at = time.monotonic()

    def tick(self) -> None:
        """Call it often. A longer gap counts as one second, so our own pauses are blamed on no client."""
        if time.monotonic() - self._looked_at < 1:
            return
        self._looked_at = time.monotonic()
        for connection in list(self.awaited):
            connection.count_second()
        self.capacity.warnings.log_repeats()


class Connection(HttpToolsProtocol):
    def __init__(self, doorman: Doorman, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._doorman = doorman
        self._due: Literal["head", "body"] | None = "head"  # what the client has yet to finish
        self._received = 0  # bytes since the last progress
        self._unsent = 0  # bytes at the last look
        self._quiet_seconds = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        with suppress(OSError, AttributeError):  # not every kernel has it
            own = transport.get_extra_info("socket")
            own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
        self._progress()
        if len(self.connections) > self._doorman.capacity.connections:
            self._doorman.capacity.warnings.add(f"Closed the quietest connection: {_FULL}")
            next(iter(self._doorman.awaited))._dismiss(429, _FULL)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._doorman.awaited.pop(self, None)

    def data_received(self, data: bytes) -> None:
        # Here, since the parser passes over blank lines without a word.
        if self._due is None:
            self._due = "head"
            self._progress()
        self._received += len(data)
        super().data_received(data)
        if self._due == "body" and self._received >= _BODY_STEP_BYTES:
            self._progress()
        elif self._due == "head" and self._received > _MAX_HEAD_BYTES:
            self._dismiss(431, "The request's headers are over the limit of 1 MiB.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._due = "head"

    def on_headers_complete(self) -> None:
        doorman, app = self._doorman, self.app
        in_progress = len(self.connections) - len(doorman.awaited)
        if in_progress >= doorman.capacity.calls and self.url.decode("latin-1") not in PROBES:
            doorman.capacity.warnings.add(f"Answered 429: {_FULL}")
            self.app = reply(Refusal(detail=_FULL), 429, COME_BACK)
        try:
            super().on_headers_complete()
        finally:
            self.app = app
        self._due = "body"
        self._progress()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._due = None
        self._progress()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._progress()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._progress()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._progress()

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _progress(self) -> None:
        self._received = self._quiet_seconds = 0
        self._doorman.awaited.pop(self, None)
        is_clients_turn = self._due == "body" or self.flow.write_paused or not self._is_answering
        if is_clients_turn and self in self.connections:
            self._doorman.awaited[self] = None

    def count_second(self) -> None:
        doorman = self._doorman
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        self._quiet_seconds += 1
        is_late = self._quiet_seconds > doorman.stall_seconds
        if self._unsent:
            if is_revoked(doorman.keyring, self.scope):
                self._drop()
            elif self._unsent < before:
                self._progress()
            elif is_late:
                doorman.capacity.warnings.add("Closed a connection whose client had stopped reading.")
                self._drop()
        elif self._due is None:
            # uvicorn's own timer is lost when a body ends after its reply.
            if self._quiet_seconds > self.timeout_keep_alive:
                self._drop()
        elif self._is_answering and (self.flow.read_paused or self.cycle.waiting_for_100_continue):
            self._progress()  # the delay is ours
        elif is_late:
            doorman.capacity.warnings.add("Closed a connection that sent nothing, or only part of a request.")
            self._drop()  # our clients and the bridge retry after a hang-up, but would take a 408 as final

    def _dismiss(self, status: int, detail: str) -> None:
        """Say why, unless that could be taken for part of a reply, or for the reply to another request."""
        if self._due == "body":
            is_unanswered = not self.cycle.response_started and not self.pipeline
        else:
            is_unanswered = self._due == "head" and not self._is_answering
        if is_unanswered and not self.transport.is_closing():
            body = msgspec.json.encode(Refusal(detail=detail))
            headers = COME_BACK | {"Content-Type": "application/json", "Content-Length": str(len(body))}
            lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *map(": ".join, headers.items())]
            self.transport.write("\r\n".join(lines).encode() + b"\r\n\r\n" + body)
        self._drop()

    def _drop(self) -> None:
        # The loop reports the loss only on its next turn, and until then a route could still write.
        if self._is_answering:
            self.cycle.disconnected = True
        self.connections.discard(self)
        self._doorman.awaited.pop(self, None)
        if self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            self.transport.close()
