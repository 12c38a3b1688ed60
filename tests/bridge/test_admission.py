"""Our admission beside that of the real API server."""

import random

from models.records import Pod
from tests.builders import Bench, changes, limit_range, manifest, runtime_class
from tests.servers import eventually

RULES = [
    {"defaultRequest": {"cpu": "250m"}, "default": {"cpu": "2", "memory": "1Gi"}},
    {"max": {"cpu": "2"}, "min": {"memory": "512Mi"}},
    {"maxLimitRequestRatio": {"cpu": "2"}, "default": {"cpu": "2"}, "defaultRequest": {"cpu": "1"}},
    {"type": "Pod", "max": {"cpu": "4"}, "min": {"cpu": "1"}},
]


def random_pod(rng, namespace):
    def container(name):
        requests = rng.choice([{}, {}, {"cpu": "1"}, {"cpu": "3"}, {"cpu": "0"}, {"memory": "256Mi"}])
        limits = rng.choice([{}, {}, {"cpu": "3"}, {"memory": "1.2Gi"}])
        return {"name": name, "image": "app", "resources": {"requests": requests, "limits": limits}}

    inits = [
        container("init") | rng.choice([{}, {"restartPolicy": "Always"}]) for _ in range(rng.randrange(2))
    ]
    spec = {"containers": [container(name) for name in rng.choice(["a", "ab"])], "initContainers": inits}
    spec |= rng.choice([{}, {"runtimeClassName": "vm"}]) | rng.choice(
        [{}, {}, {}, {"nodeSelector": {"vm": "no"}}]
    )
    return manifest("v1", "Pod", "p", namespace=namespace, spec=spec)


def test_random_pods_get_the_api_servers_verdict_size_and_rules(kube):
    rng, verdicts = random.Random(1), []
    runtime = runtime_class(
        "vm", {"cpu": "100m"}, nodeSelector={"vm": "yes"}, tolerations=[{"key": "vm", "operator": "Exists"}]
    )
    kube.create(runtime)
    for number, item in enumerate(RULES):
        namespace = f"limited-{number}"
        rule = limit_range(**item) | {"metadata": {"name": "defaults", "namespace": namespace}}
        kube.create(manifest("v1", "Namespace", namespace), rule)

        def created(sent):
            path = kube.path("Pod", f"{sent['metadata']['namespace']}/")
            return kube.http.post(path, json=sent, params={"dryRun": "All"})

        # The API server reads LimitRanges from a cache.
        huge = {"containers": [{"name": "a", "image": "app", "resources": {"requests": {"cpu": "9"}}}]}
        probe = manifest("v1", "Pod", "p", namespace=namespace, spec=huge)
        eventually(lambda probe=probe: not created(probe).is_success)
        for _ in range(30):
            sent = random_pod(rng, namespace)
            answer, state = created(sent), Bench(runtime, rule, sent).state
            ours = state.specs[state.all(Pod)[f"{namespace}/p"].spec]
            assert answer.is_success == (not ours.forbidden), (sent, answer.text)
            verdicts.append(answer.is_success)
            if answer.is_success:
                (real,) = changes(answer.json()).specs.values()
                assert (ours.requests, ours.scoring_memory) == (real.requests, real.scoring_memory)
                assert ours.node_selector == real.node_selector
                assert set(ours.tolerations) == {each for each in real.tolerations if each.key == "vm"}
    assert 20 < sum(verdicts) < 100
