"""Gangs' manifests, and a cluster on a clock that checks the invariants after every batch."""

from models.gangs import Gang
from tests.builders import GPU, instance_type, manifest, node_pool, pods, workload
from tests.disruption.harness import Cloud

WHOLE, SAME = "podstow.io/all-or-nothing", "podstow.io/same"
LABEL = "scheduling.x-k8s.io/pod-group"
GPU_TYPE = instance_type("p4d", 96, "1000Gi", 22, more={GPU: 8})


def annotated(found, whole="true", same=None):
    found["metadata"]["annotations"] = {key: text for key, text in ((WHOLE, whole), (SAME, same)) if text}
    return found


def job(name, size, cpu="4", *, same=None, **options):
    return annotated(workload("Job", name, cpu, spec={"parallelism": size}, **options), same=same)


def pod_group(name, minimum, same=None, **spec):
    found = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, spec={"minMember": minimum} | spec)
    return annotated(found, None, same)


def members(name, count, cpu="4", *, prefix=None, **options):
    return pods(prefix or name, count, cpu, labels={LABEL: name}, **options)


def gpu_pool(gpus, **options):
    return node_pool("gpu", limits={GPU: gpus}, **options)


class Site(Cloud):
    def __init__(self, *manifests, readiness="Reported", **spec):
        super().__init__(readiness, *manifests, **{"consolidation": None} | spec)

    def placed(self, prefix=""):
        return [pod for pod in self.pods(prefix) if pod.node and not pod.evicting]

    @property
    def held(self):
        return [pod for gang in self.state.all(Gang).values() for pod in gang.held]

    def told(self, prefix):
        [message] = {pod.waiting.message for pod in self.pods(prefix)}
        return message
