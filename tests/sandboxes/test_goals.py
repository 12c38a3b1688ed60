"""A pool's warm share and idle cost, and the buffer that its goal calls for."""

from datetime import timedelta
from random import Random

import pytest

from models.errors import InputError
from models.labels import FAIL_FAST, WARM_GOAL
from models.records import Pool, PoolStatus
from scheduler.config import Config
from scheduler.simulation import running
from tests import builders as b
from tests.gangs.harness import WHOLE
from tests.sandboxes.harness import (
    AT_ONCE,
    Site,
    aiming,
    annotated,
    node,
    pool,
    sandbox,
    stamp,
    warm_pod,
)


def status(site):
    return site.state.all(PoolStatus)["default/warm"]


def counts(site):
    return status(site).usage.claims, status(site).usage.warm_claims


def claim_each_minute(site, replicas, minutes=3):
    for _ in range(minutes):
        site.send(sandbox("job", replicas))
        site.send(delete=["BatchSandbox/default/job"])
        site.wait(60)
    site.wait(300)


@pytest.mark.parametrize(
    ("written", "share"), [("99%", 0.99), (" 99,5 %", 0.995), ("0.9", 0.9), (".5", 0.5), ("99.99%", 0.9999)]
)
def test_a_goal_is_a_percentage_or_a_fraction(written, share):
    assert Site(aiming(written)).state.all(Pool)["default/warm"].warm_goal == share


@pytest.mark.parametrize("written", ["99", "100%", "1", "0.99%", "49%", "", "%", "NaN", "-99%", "9" * 5000])
def test_any_other_goal_is_refused(written):
    with pytest.raises(InputError, match=r'warm-goal.*from "50%" to "99\.99%"'):
        b.changes(aiming(written))


def test_a_goal_that_would_do_nothing_is_pointed_out():
    with pytest.raises(InputError, match=WARM_GOAL):
        b.changes(annotated(pool(), "podstow.io/warm-gaol", "99%"))
    labelled, misplaced = pool(), pool()
    misplaced["spec"]["template"]["metadata"] = {"annotations": {WARM_GOAL: "99%"}}
    labelled["metadata"]["labels"] = {WARM_GOAL: "0.99"}
    for manifest, warning in [
        (misplaced, "is read only on a Pool"),
        (labelled, "is not read in labels"),
        (aiming(buffer=(3, 3)), "no effect while bufferMin equals bufferMax"),
        (annotated(sandbox("job"), WARM_GOAL, "99%"), "is read only on a Pool"),
    ]:
        assert warning in " ".join(b.changes(manifest).warnings)


def test_a_claim_is_warm_if_all_its_pods_were_ready_and_a_renewal_is_no_claim():
    site = Site(node(), pool(buffer=(2, 2)))
    site.send(sandbox("small", 2))
    assert counts(site) == (1, 1)
    site.send(sandbox("large", 3))
    assert counts(site) == (2, 1) and len(site.held("large")) == 3
    site.send(sandbox("small", 2, expireTime=stamp(10**6)), sandbox("large", 1))
    assert counts(site) == (2, 1)
    site.wait(86400)
    site.send(sandbox("small", 3))
    assert counts(site) == (3, 2) and status(site).usage.warm_share == (0.5 + 1) / (1 + 1)
    assert status(site).sizing is None and site.plan.wake_at is None


@pytest.mark.parametrize("hasty", ["true", "false"])
def test_a_claim_counts_once_on_the_pool_that_is_chosen_for_it(hasty):
    site = Site(node(), pool(buffer=(1, 1)))
    site.send(annotated(sandbox("one", ref="*"), FAIL_FAST, hasty))
    site.send(annotated(sandbox("two", 2, ref="*"), FAIL_FAST, hasty))
    assert counts(site) == (2, 1)


def test_a_claim_that_waited_for_a_pool_with_room_is_cold():
    site = Site(node(), pool(buffer=(1, 1), size=(0, 1)))
    site.send(sandbox("first"))
    site.send(sandbox("second", ref="*"))
    site.send(warm_pod("spare"), pool(buffer=(1, 1), size=(0, 2)))
    assert site.held("second") == ["spare"] and counts(site) == (2, 1)


def test_an_idle_pod_costs_its_share_of_its_node():
    site = Site(b.instance_type("four", "4", "64Gi", 2), pool(buffer=(3, 3), **AT_ONCE))
    site.pack()
    site.wait(1800)
    site.send(pool(buffer=(1, 1), **AT_ONCE))
    assert status(site).usage.idle_until(site.now + timedelta(hours=1), 1) == (9000, 1.25)


def test_the_buffer_follows_the_claims_and_says_why():
    site = Site(node(), aiming(buffer=(1, 50)))
    assert status(site).sizing.reason == "There are no recent claims to go by, so the buffer is bufferMin."
    claim_each_minute(site, 6)
    assert site.status() == (6, 0, 6, 6) and counts(site) == (3, 2)
    told = [event.detail for plan in site.plans for event in plan.events if event.type == "pool.sized"]
    assert [(each["was"], each["buffer"]) for each in told] == [(None, 1), (1, 6)]
    assert "To keep 99% of claims warm, that calls for 6 spare." in told[-1]["reason"]

    site.send(aiming(buffer=(1, 4)))
    assert site.status()[2] == 4 and status(site).sizing.reason.endswith("bufferMax holds it at 4.")
    site.send(aiming(buffer=(9, 50)))
    assert site.status()[2] == 9 and status(site).sizing.reason.endswith("bufferMin holds it at 9.")
    site.send(pool(buffer=(1, 50)))
    assert status(site).sizing is None and site.plan.wake_at is None and counts(site) == (3, 2)


def test_a_pool_that_nobody_uses_shrinks_by_itself_and_then_sleeps():
    site = Site(node(), aiming())
    claim_each_minute(site, 6)
    for _ in range(60):
        if site.plan.wake_at:
            site.wait((site.plan.wake_at - site.now).total_seconds())
    assert site.plan.wake_at is None and site.pods == []


@pytest.mark.parametrize("whole", ["true", "false"])
def test_claims_that_no_buffer_could_serve_do_not_raise_it(whole):
    site = Site(node(), aiming(size=(0, 10)))
    claim_each_minute(site, 2)
    site.send(annotated(sandbox("huge", 400), WHOLE, whole))
    site.wait(600)
    assert status(site).sizing.buffer == 2 and counts(site) == (4, 2)


def test_the_chosen_buffer_stays_while_the_pool_grows_for_a_gang():
    site = Site(node(cpu=20), aiming(buffer=(0, 4)))
    claim_each_minute(site, 4)
    site.send(annotated(sandbox("gang", 30), WHOLE, "true"))
    site.send(sandbox("small", 2))
    assert (site.held("gang"), site.status()[1:3], counts(site)) == ([], (2, 4), (5, 3))


def test_deleting_a_pool_forgets_its_figures_and_its_timer():
    site = Site(node(), aiming())
    claim_each_minute(site, 2)
    site.send(delete=["Pool/default/warm"])
    assert site.plan.wake_at is None
    site.send(aiming())
    assert counts(site) == (0, 0) and site.pods == []


def played(manifests, claims, end):
    """The simulation's report, and the engine's own status of the pool. A claim has a start, size and end."""
    steps = [running.Step(0, b.changes(b.instance_type("four", "4", "64Gi", 2), *manifests))]
    for number, (start, pods, until) in enumerate(claims):
        steps.append(running.Step(start, b.changes(sandbox(f"s{number}", pods, expireTime=stamp(until)))))
    run = running._Run(running.Terms(b.NOW), Config())
    for step in [*steps, running.Step(end, b.changes())]:
        while run.due_at < step.at:
            run.advance(run.due_at)
        run.advance(step.at, step)
    return run.result(), run._state.all(PoolStatus)["default/warm"]


def test_the_times_to_make_a_pod_and_a_node_are_measured():
    _, found = played([aiming(buffer=(2, 9))], [(200, 1, 900)], 900)
    assert (found.sizing.pod_seconds, found.sizing.node_seconds) == (30, 60)
    assert round(found.sizing.node_share * found.sizing.timed_pods) == 2 < found.sizing.timed_pods
    assert "A pod starts in 30 s. A node takes 60 s, and " in found.sizing.reason


@pytest.mark.parametrize("seed", range(4))
def test_the_engines_figures_agree_with_the_events_and_the_buffer_keeps_its_bounds(seed):
    random = Random(seed)
    least, most = random.randint(0, 2), random.randint(4, 8)
    starts = sorted(random.randrange(100, 1500) for _ in range(40))
    claims = [(at, random.choice([1, 1, 3]), at + random.randint(5, 200)) for at in starts]
    warm = aiming("90%", (least, most), (0, 16), recycle=["Delete", "Noop", "Restart"][seed % 3])
    result, found = played([warm], claims, 1800)
    [figures], chosen = result["pools"], {each["buffer"] for each in result["history"]["buffers"]}
    assert len(chosen) > 1 and least <= min(chosen) and max(chosen) <= most
    assert (found.usage.claims, found.usage.warm_claims) == (40, figures["warm_claims"])
    assert 0 < figures["warm_claims"] < 40
    seconds, cost = found.usage.idle_until(b.NOW + timedelta(seconds=1800), found.available)
    assert (seconds / 3600, cost) == pytest.approx((figures["idle_pod_hours"], figures["idle_cost"]), 1e-4)
