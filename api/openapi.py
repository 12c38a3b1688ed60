"""The parts of the OpenAPI document that FastAPI cannot work out from the routes."""

from typing import Any

from fastapi import FastAPI

from api.access import PROBES

DESCRIPTION = """\
Send Kubernetes manifests to a cluster as a **request**. Podstow places the pods, buys nodes for those
that fit nowhere, and gives warm pods to sandboxes. The **lists** show what it decided, now or in the past.

In replies, CPU is in millicores, memory and storage in bytes, prices per hour, and times in UTC.
Namespaced objects are named `namespace/name`.
"""

EXAMPLE_YAML = """\
apiVersion: v1
kind: Node
metadata: {name: node-1}
status:
  allocatable: {cpu: "4", memory: 16Gi, pods: "110"}
---
apiVersion: v1
kind: Pod
metadata: {name: web-0}
spec:
  containers:
    - name: web
      image: nginx
      resources:
        requests: {cpu: 500m, memory: 1Gi}
"""

_TEXT = {"type": "string"}
_MANIFEST = {
    "title": "Manifest",
    "description": "A Kubernetes, Karpenter, OpenSandbox or Podstow object, or a List of them in `items`.",
    "type": "object",
    "required": ["apiVersion", "kind"],
    "properties": {
        "apiVersion": _TEXT,
        "kind": _TEXT,
        "metadata": {"type": "object", "properties": {"name": _TEXT, "namespace": _TEXT}},
        "spec": {"type": "object"},
        "status": {"type": "object"},
        "items": {"type": "array", "items": {"type": "object"}},
    },
}
_REFERENCE = {
    "title": "Reference",
    "type": "object",
    "required": ["kind", "name"],
    "properties": {"kind": _TEXT, "namespace": {**_TEXT, "default": "default"}, "name": _TEXT},
}
_ENVELOPE = {
    "title": "Changes",
    "description": "The deletes are carried out first.",
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "apply": {"type": "array", "items": _MANIFEST},
        "delete": {"type": "array", "items": _REFERENCE},
    },
}
_EXAMPLE_NODE = {
    "apiVersion": "v1",
    "kind": "Node",
    "metadata": {"name": "node-2"},
    "status": {"allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"}},
}

REQUEST_BODY: dict[str, Any] = {
    "required": True,
    "description": (
        "Up to the size that the operator allows. `text/csv` is a catalog of instance types. "
        "Under any other content type, YAML and JSON are both read."
    ),
    "content": {
        "application/json": {
            "schema": {"anyOf": [_ENVELOPE, _MANIFEST]},
            "example": {"apply": [_EXAMPLE_NODE], "delete": [{"kind": "Node", "name": "node-1"}]},
        },
        "application/yaml": {"schema": _TEXT, "example": EXAMPLE_YAML},
        "text/csv": {"schema": _TEXT, "example": "name,price,cpu,memory,pods\nsmall,0.05,2,8Gi,30\n"},
    },
}

_BEARER = {
    "type": "http",
    "scheme": "bearer",
    "description": "From `podstow token create`. Until the first is made, loopback is served without one.",
}
_ACCESS_REFUSALS = {
    "401": "The token is missing, unknown or revoked.",
    "403": "The token is not for this cluster or this call, or none exists and the caller is not local.",
}


def document_access(app: FastAPI) -> None:
    """Access is checked before routing, where FastAPI does not see it."""
    generate = app.openapi
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}}

    def openapi() -> dict[str, Any]:
        document = generate()
        document["components"]["securitySchemes"] = {"token": _BEARER}
        for path, operations in document["paths"].items():
            if path in PROBES:
                continue
            for operation in operations.values():
                operation["security"] = [{"token": []}]
                for status, meaning in _ACCESS_REFUSALS.items():
                    operation["responses"][status] = {"description": meaning, "content": content}
        return document

    app.openapi = openapi  # type: ignore[method-assign]
