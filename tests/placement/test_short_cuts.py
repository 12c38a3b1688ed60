"""What the engine skips makes no difference."""

import random
from dataclasses import replace

import pytest

from models.records import Pod
from scheduler.config import Config
from scheduler.controllers import placer
from scheduler.framework.context import PlacementContext
from scheduler.framework.runs import place_run
from scheduler.placement.profiles import DEFAULT
from scheduler.placement.relevance import narrowed
from tests.builders import ZONE, Bench, changes, manifest, node, pod, pods, service
from tests.generated import random_nodes, random_pods, random_template


def left_out(bench, names):
    state = bench.state
    context = PlacementContext(state)
    context.batch = {state.index.classes[state.all(Pod)[name].spec]: 1 for name in names}
    kept = narrowed(DEFAULT, context)
    filters = [each for each in DEFAULT.filters if each not in kept.filters]
    return context, filters, [each[0] for each in DEFAULT.scorers if each not in kept.scorers]


@pytest.mark.parametrize("seed", range(30))
def test_a_rule_that_is_left_out_has_no_say_on_the_batch(seed):
    rng = random.Random(seed)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec={"accessModes": ["ReadWriteOncePod"]})
    bench = Bench()
    bench.decide(
        changes(
            random_nodes(rng, rng.choice([1, 7])),
            random_pods(rng, 12, kinds=12, odds=rng.choice([0.05, 0.3])),
            pod("stateful", **random_template(rng, 0), volumes=volumes),
            claim,
            [service("web", app="web")] * (seed % 2),
        )
    )
    for name in bench.state.all(Pod):
        context, filters, scorers = left_out(bench, [name])
        [pod_class] = context.batch
        assert not [each.name for each in filters if each.checks(pod_class, context)]
        assert not [each.name for each in scorers if each.score(pod_class, context) is not None]


def test_pods_that_state_no_rule_are_filtered_by_resources_alone():
    bench = Bench()
    bench.decide(changes(node("n"), pod("a")))
    _, filters, _ = left_out(bench, ["default/a"])
    assert [each.name for each in DEFAULT.filters if each not in filters] == ["NodeResourcesFit"]


def test_the_least_free_room_follows_pods_that_come_and_go():
    bench = Bench()

    def least_free():
        return PlacementContext(bench.state).nodes.column("cpu").least_free

    bench.decide(changes(node("a", "4"), node("b", "3")))
    assert least_free() == 3000
    bench.decide(changes(pod("large", "2", on="a")))
    assert least_free() == 2000
    bench.decide(changes(pod("unstated", None, "1Gi", on="a")))
    assert least_free() == 1900
    bench.decide(changes(delete=["Pod/default/large"]))
    assert least_free() == 3000


@pytest.mark.parametrize("seed", range(12))
def test_a_long_run_of_like_pods_gets_the_decisions_that_it_would_one_by_one(seed, monkeypatch):
    rng = random.Random(seed)
    rules = rng.choice([{}, {"nodeSelector": {ZONE: "a"}}, {"priority": 5}])
    like = pods("like", 400, rng.choice([None, "50m", "250m"]), rng.choice([None, "100Mi"]), **rules)
    request = changes(
        random_nodes(rng, 12),
        random_pods(rng, 6, odds=0),
        like[:250],
        random_pods(rng, 2, "q", odds=0),
        like[250:],
    )
    runs = []
    monkeypatch.setattr(placer, "place_run", lambda *given: runs.append(place_run(*given)) or runs[-1])
    config = Config({"default": replace(DEFAULT, scorers=DEFAULT.scorers[4:])})
    at_once = Bench(config=config).decide(request)
    monkeypatch.setattr(placer, "can_run", lambda *_: False)
    assert Bench(config=config).decide(request) == at_once
    assert runs
