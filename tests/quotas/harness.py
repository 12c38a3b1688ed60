from collections import Counter

from models.quotas import QuotaStatus
from models.records import Pod
from tests.builders import instance_type, workload
from tests.disruption.harness import Cloud

SMALL, LARGE = instance_type("small", "2", "8Gi", 1), instance_type("large", "8", "32Gi", 5)


class Teams(Cloud):
    """It checks the invariants after every batch, and packs at once."""

    def __init__(self, *manifests, readiness="Assumed", **spec):
        super().__init__(readiness, *manifests, **{"consolidation": None} | spec)

    def send(self, *manifests, delete=()):
        request = f"r{len(self.outcomes)}"
        super().send(*manifests, delete=delete)
        self.run(5)
        return self.outcomes[request].result

    @property
    def placed(self):
        """How many pods of each namespace have a node, and are staying."""
        pods = self.state.all(Pod).values()
        return Counter(
            pod.name.partition("/")[0] for pod in pods if pod.node and not (pod.phase or pod.evicting)
        )

    @property
    def held(self):
        return {pod.name: pod.waiting.message for pod in self.pods() if pod.held_by}

    def use(self, namespace):
        return self.state.all(QuotaStatus)[namespace].quotas[0]


def deployment(namespace, replicas, cpu="1", name="app", **options):
    made = workload("Deployment", name, cpu, replicas=replicas, **options)
    return made | {"metadata": {"name": name, "namespace": namespace}}
