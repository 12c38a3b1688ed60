"""Where a pod can be reached. Only a sandbox's holder needs this, so no fault in it refuses a pod."""

from contextlib import suppress
from ipaddress import ip_address
from typing import Any


def is_ip(written: object) -> bool:
    # A scope, after the %, may hold any text, and a pod's address has none.
    if isinstance(written, str) and "%" not in written:
        with suppress(ValueError):
            return bool(ip_address(written))
    return False


def named_ports(pod_spec: dict[str, Any]) -> dict[str, int]:
    """Of the containers and sidecars of a spec that has been validated. The first of a name counts."""
    sidecars = [
        each for each in pod_spec.get("initContainers") or () if each.get("restartPolicy") == "Always"
    ]
    ports: dict[str, int] = {}
    for container in (*(pod_spec.get("containers") or ()), *sidecars):
        for port in container.get("ports") or ():
            name, number = port.get("name"), port.get("containerPort")
            if name and number and isinstance(name, str) and name.isprintable():
                ports.setdefault(name, number)
    return ports
