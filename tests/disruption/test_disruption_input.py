"""Bad settings for moves get a message that names the object and the field."""

import pytest

from tests.builders import Bench, changes, node, node_pool, settings
from tests.disruption.harness import KEEP, app, own, pod_budget, pool, refusal


def budget(**spec):
    return pool(budgets=[spec])


@pytest.mark.parametrize(
    ("manifest", "field"),
    [
        (settings(consolidation="Sometimes"), "spec.consolidation"),
        (settings(evictionCost=-1), "spec.evictionCost"),
        (pod_budget(minAvailable=1, maxUnavailable=1), "spec.maxUnavailable"),
        (pod_budget(minAvailable=-1), "spec.minAvailable"),
        (pod_budget(minAvailable="101%"), "spec.minAvailable"),
        (pod_budget(maxUnavailable="half"), "spec.maxUnavailable"),
        (pod_budget(unhealthyPodEvictionPolicy="Yes"), "spec.unhealthyPodEvictionPolicy"),
        (budget(nodes="many"), "budgets[0].nodes"),
        (budget(reasons=["Expired"]), "budgets[0].reasons"),
        (budget(schedule="@daily"), "budgets[0].duration"),
        (budget(duration="1h"), "budgets[0].schedule"),
        *(
            (budget(schedule=schedule, duration="1h"), "budgets[0].schedule")
            for schedule in (
                "at nine",
                "0 9 * * * *",
                "61 9 * * *",
                "0 0 31 2 *",
                "R 9 * * *",
                "H 9 * * *",
                "",
            )
        ),
        (budget(schedule="@daily", duration="soon"), "budgets[0].duration"),
        (pool(after="-1m"), "consolidateAfter"),
        (pool(template={"expireAfter": "a month"}), "expireAfter"),
        (own("NodePoolPolicy", "default", expiresAfter="1h"), "expiresAfter"),
        (own("NodePoolPolicy", "default", disruption={"budget": []}), "budget"),
        (own("NodePoolPolicy", "default", disruption={"budgets": [{"node": "0"}]}), "node"),
        (own("Interruption", "n", why="spot"), "why"),
    ],
)
def test_a_bad_value_is_refused(manifest, field):
    message = refusal(manifest)
    assert manifest["kind"] in message
    assert field in message


@pytest.mark.parametrize(
    "schedule", ["@daily", " 0 9 * * MON-FRI ", "*/15 9-17 1,15 mar,apr thu", "0 0 29 2 *"]
)
def test_schedules_are_read_as_people_write_them(schedule):
    assert (
        changes(budget(schedule=schedule, duration="1h30m")).apply[0].budgets[0].schedule == schedule.strip()
    )


@pytest.mark.parametrize(
    ("manifest", "warning"),
    [
        (pod_budget(selector=None, minAvailable=1), "covers no pod"),
        (own("Interruption", "mine"), "bought no node of that name"),
        (own("EvictionFailure", "web"), "no longer stands"),
        (own("NodePoolPolicy", "defualt", expireAfter="1h"), "no NodePool"),
        (app(keep="for a while"), "do-not-disrupt"),
        (node_pool(disruption={"expireAfter": "1h"}), "spec.template.spec.expireAfter"),
        (node_pool(disruption={"consolidationPolicy": "Balanced"}), "Balanced is read as"),
        (own("NodePoolPolicy", "default", disruption={"consolidationPolicy": "Balanced"}), "Balanced is"),
        (
            node_pool() | {"spec": {"template": {"metadata": {"annotations": {KEEP: "true"}}}}},
            "only the Nodes",
        ),
    ],
)
def test_what_has_no_effect_is_warned_of(manifest, warning):
    assert warning in " ".join(Bench(node("mine"), node_pool()).send(manifest)["warnings"])


def test_a_policy_may_come_with_its_node_pool():
    assert Bench().send(own("NodePoolPolicy", "gpu", expireAfter="1h"), node_pool("gpu"))["warnings"] == []
