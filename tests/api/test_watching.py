"""How long a read of a sandbox that does not exist yet waits for the queue."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from api import watching
from api.waiting import Answer


@pytest.mark.parametrize("applied", ["packing", "done", "failed"])
def test_the_wait_ends_once_the_request_leaves_the_queue(monkeypatch, applied):
    statuses = ["queued", "queued", applied, "done"]

    async def read_answer(*_):
        return Answer({"status": statuses.pop(0)}, None)

    async def has_left(_):
        return False

    monkeypatch.setattr(watching, "poll_seconds", lambda _: 0)
    monkeypatch.setattr(watching, "read_answer", read_answer)
    monkeypatch.setattr(watching, "context_of", lambda _: SimpleNamespace(stopping=False))
    monkeypatch.setattr(watching, "listening", lambda *_: nullcontext(asyncio.Event()))
    monkeypatch.setattr(watching, "has_left", has_left)
    asyncio.run(watching.await_applied(None, "r", 30))
    assert statuses == ["done"]
