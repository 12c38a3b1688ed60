"""Plays the kubelet of every node: bound pods run and are ready at once, and deleted ones end at once."""

import json
import threading
from contextlib import suppress

import httpx

from tests.bridge.admin import READY, STRATEGIC

_PAUSE_SECONDS = 0.1


class Kubelet:
    """Use it in a `with`. It outlasts the API server's restarts. Pods for which `holds` is true are left."""

    def __init__(self, control_plane, pause_seconds=_PAUSE_SECONDS):
        self.holds = lambda pod: False
        self._control_plane, self._pause_seconds = control_plane, pause_seconds
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _run(self):
        with self._control_plane.http() as http:
            while not self._stopping.wait(self._pause_seconds):
                with suppress(httpx.HTTPError):
                    bound = http.get("/api/v1/pods", params={"fieldSelector": "spec.nodeName!="})
                    for pod in bound.raise_for_status().json()["items"]:
                        if not self.holds(pod):
                            _tend(http, pod)


def _tend(http, pod):
    """The uid spares a later pod of the same name, as a StatefulSet makes."""
    path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
    same = {"uid": pod["metadata"]["uid"]}
    if "deletionTimestamp" in pod["metadata"]:
        http.request("DELETE", path, json={"gracePeriodSeconds": 0, "preconditions": same})
    elif pod["status"]["phase"] == "Pending":
        patch = {"metadata": same, "status": {"phase": "Running", "conditions": [READY]}}
        http.patch(f"{path}/status", content=json.dumps(patch), headers={"Content-Type": STRATEGIC})
