"""Manifests for pools and sandboxes, and a cluster that checks their invariants after every batch."""

import json
from collections import Counter
from datetime import timedelta

from models.labels import POOL_NAME, WARM_GOAL
from models.records import BatchSandbox, OpenRequest, Pod, PoolStatus
from scheduler.framework.cycle import RequestState
from scheduler.requests.outcomes import awaits_packer
from tests import builders
from tests.builders import NOW, Bench, manifest, pod_spec

API = "sandbox.opensandbox.io/v1alpha1"
AT_ONCE = {"scaleStrategy": {"maxUnavailable": "100%"}}


def stamp(seconds):
    return (NOW + timedelta(seconds=seconds)).isoformat()


def template(image="runner:1"):
    return {"spec": pod_spec(image=image)}


def node(name="n1", cpu=100):
    return builders.node(name, cpu)


def pool(name="warm", *, buffer=(0, 20), size=(0, 20), image="runner:1", recycle="Delete", **spec):
    capacity = {"bufferMin": buffer[0], "bufferMax": buffer[1], "poolMin": size[0], "poolMax": size[1]}
    spec |= {"capacitySpec": capacity, "template": template(image), "recycleStrategy": {"type": recycle}}
    return manifest(API, "Pool", name, spec=spec)


def annotated(manifest, key, value):
    manifest["metadata"]["annotations"] = {key: value}
    return manifest


def aiming(goal="99%", buffer=(0, 50), size=(0, 500), **options):
    return annotated(pool(buffer=buffer, size=size, **AT_ONCE, **options), WARM_GOAL, goal)


def sandbox(name, replicas=1, *, ref="warm", release=(), created=None, **spec):
    metadata = {"name": name}
    if release:
        pods = json.dumps({"pods": list(release)})
        metadata["annotations"] = {"sandbox.opensandbox.io/alloc-release": pods}
    if created is not None:
        metadata["creationTimestamp"] = stamp(created)
    spec |= {"replicas": replicas, "poolRef": ref}
    return {"apiVersion": API, "kind": "BatchSandbox", "metadata": metadata, "spec": spec}


def warm_pod(name, *, of="warm", on="n1", ready=True, restarts=0, phase="Running", labels=None, **metadata):
    labels = ({POOL_NAME: of} if of else {}) | (labels or {})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels, **metadata},
        "spec": template()["spec"] | {"nodeName": on},
        "status": {
            "phase": phase,
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [{"name": "main", "restartCount": restarts}],
        },
    }


def warm_pods(*names, **options):
    return [warm_pod(name, **options) for name in names]


def bare(names):
    return [name.removeprefix("default/") for name in names]


class Site(Bench):
    def send(self, *manifests, delete=()):
        """Leaves the packer to the test, which can so see what comes before it."""
        return super().send(*manifests, delete=delete, pack=False)

    def decide(self, *requests, proposal=None):
        plan = super().decide(*requests, proposal=proposal)
        holders = Counter(pod for each in self.sandboxes.values() for pod in each.pods)
        assert [pod for pod, holds in holders.items() if holds > 1] == [], "held twice"
        assert [pod for pod in holders if self.state.all(Pod)[pod].node is None] == [], "held without a node"
        for each in self.state.all(OpenRequest).values():
            request = RequestState(
                each.name, 0, dict.fromkeys(each.pods), sandboxes=dict.fromkeys(each.sandboxes)
            )
            assert awaits_packer(self.state, request), "left open with nothing to wait for"
        return plan

    @property
    def plan(self):
        return self.plans[-1]

    @property
    def sandboxes(self):
        return self.state.all(BatchSandbox)

    @property
    def pods(self):
        return sorted(bare(self.state.all(Pod)))

    def held(self, name):
        return bare(self.sandboxes[f"default/{name}"].pods)

    def why(self, name):
        waiting = self.sandboxes[f"default/{name}"].waiting
        return waiting and waiting.message

    def status(self, name="warm"):
        """Total, allocated, available and updated."""
        status = self.state.all(PoolStatus)[f"default/{name}"]
        return status.total, status.allocated, status.available, status.updated

    def events(self, type_):
        return [event for event in self.plan.events if event.type == type_]
