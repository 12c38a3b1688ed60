"""Shows the referee each change to one kind, through the API server's restarts."""

import json
import threading
from contextlib import suppress

import httpx

from bench.soak.referee import Referee
from tests.bridge.admin import Admin

_WATCH_SECONDS = 3  # how soon a stop is noticed


def follow(kube: Admin, kind: str, referee: Referee, lock: threading.Lock, stopping: threading.Event) -> None:
    """A restarted API server has no past to watch from, so what changed meanwhile is seen as one step."""
    with kube.control_plane.http() as http:
        while not stopping.wait(0.2):
            with suppress(httpx.HTTPError):
                listed = http.get(kube.path(kind)).raise_for_status().json()
                with lock:
                    referee.see_all(kind, listed["items"])
                version = listed["metadata"]["resourceVersion"]
                while version and not stopping.is_set():
                    query = {"watch": "1", "resourceVersion": version, "timeoutSeconds": _WATCH_SECONDS}
                    with http.stream("GET", kube.path(kind), params=query) as reply:
                        for change in map(json.loads, reply.raise_for_status().iter_lines()):
                            if change["type"] == "ERROR":
                                version = None
                                break
                            version = change["object"]["metadata"]["resourceVersion"]
                            with lock:
                                referee.see(kind, change["object"], is_gone=change["type"] == "DELETED")
