"""The roles in deploy/, each under a service account of its own."""

import json
import os
import tempfile
from pathlib import Path

import yaml

from bridge.kube.election import USUAL_LEASE
from tests.servers import eventually
from tests.shared import ROOT

DEPLOY = ROOT / "deploy"
# A base, then its components.
VARIANTS = {
    "observe": ["bridge/observe"],
    "schedule": ["bridge/schedule"],
    "warm-pods": ["bridge/schedule", "components/warm-pods"],
    "node-claims": ["bridge/schedule", "components/node-claims"],
    "preemption": ["bridge/schedule", "components/preemption"],
    "everything": [
        "bridge/schedule",
        "components/warm-pods",
        "components/node-claims",
        "components/evictions",
        "components/preemption",
    ],
}
_ACCESS_KINDS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")


def build(control_plane, base, *components, **settings):
    """The manifests of a user's kustomization of these folders of deploy/."""
    with tempfile.TemporaryDirectory() as folder:
        base, *components = (
            os.path.relpath(DEPLOY / each, Path(folder).resolve()) for each in (base, *components)
        )
        kustomization = {"resources": [base], "components": components} | settings
        Path(folder, "kustomization.yaml").write_text(json.dumps(kustomization))
        return list(yaml.load_all(control_plane.kubectl("kustomize", folder), yaml.CSafeLoader))


class Roles:
    def __init__(self, admin):
        self.admin = admin
        self.tokens = {}
        admin.create(build(admin.control_plane, "namespace"), keep=True)

    def token(self, variant):
        if variant not in self.tokens:
            self.tokens[variant] = self.grant(variant)
        return self.tokens[variant]

    def kubeconfig(self, variant):
        return self.admin.control_plane.write_kubeconfig(variant, self.token(variant))

    def electing(self, variant):
        """A kubeconfig that may also hold the Lease. The others may not, so that a restart need not wait."""
        name = f"{variant}-electing"
        if name not in self.tokens:
            self.tokens[name] = self.grant(variant, name, (*_ACCESS_KINDS, "Role", "RoleBinding"))
            with self.admin.control_plane.http(self.tokens[name]) as http:
                eventually(lambda: http.get(self.admin.path("Lease", USUAL_LEASE)).status_code != 403)
        return self.kubeconfig(name)

    def grant(self, variant, name=None, kinds=_ACCESS_KINDS):
        built = build(self.admin.control_plane, *VARIANTS[variant], nameSuffix=f"-as-{name or variant}")
        self.admin.create([each for each in built if each["kind"] in kinds], keep=True)
        [account] = [each["metadata"] for each in built if each["kind"] == "ServiceAccount"]
        path = self.admin.path("ServiceAccount", "{namespace}/{name}".format(**account), "token")
        token = self.admin.http.post(path, json={"spec": {"expirationSeconds": 86400}}).json()["status"][
            "token"
        ]
        # The authorizer learns of roles through a watch.
        with self.admin.control_plane.http(token) as http:
            for rule in (each["rules"][0] for each in built if each["kind"] == "ClusterRole"):
                asked = (rule["verbs"][0], rule["apiGroups"][0], rule["resources"][0])
                eventually(lambda asked=asked: may(http, *asked))
        return token


def may(http, verb, group, resource):
    """Whether the API server lets this client's user do that in every namespace."""
    resource, _, subresource = resource.partition("/")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    review = {"spec": {"resourceAttributes": attributes}}
    answer = http.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", json=review)
    return answer.raise_for_status().json()["status"]["allowed"]
