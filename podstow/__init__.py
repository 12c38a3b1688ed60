"""The command line and the Python client."""

from importlib import import_module
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from podstow.client import (
        AsyncClient,
        AsyncEventStream,
        AsyncSandbox,
        Client,
        EventStream,
        Filters,
        PodstowError,
        Refused,
        RequestFailed,
        Sandbox,
        SandboxLost,
        SandboxTimeout,
        Unavailable,
        WaitTimeout,
    )
else:
    # The client loads on first use, so that `podstow plan` does not pay for httpx.
    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(import_module("podstow.client"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
