"""A client of the HTTP API. Of the rest of Podstow, it imports only the shapes of the replies."""

from podstow.client.async_client import AsyncClient
from podstow.client.client import Client
from podstow.client.errors import (
    PodstowError,
    Refused,
    RequestFailed,
    SandboxLost,
    SandboxTimeout,
    Unavailable,
    WaitTimeout,
)
from podstow.client.events import AsyncEventStream, EventStream
from podstow.client.filters import Filters
from podstow.client.sandbox import AsyncSandbox, Sandbox

__all__ = [
    "AsyncClient",
    "AsyncEventStream",
    "AsyncSandbox",
    "Client",
    "EventStream",
    "Filters",
    "PodstowError",
    "Refused",
    "RequestFailed",
    "Sandbox",
    "SandboxLost",
    "SandboxTimeout",
    "Unavailable",
    "WaitTimeout",
]
