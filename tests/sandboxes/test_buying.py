"""Claims that end in a purchase: the record of why, and how pools and bought nodes settle together."""

import pytest

from models.records import Node, OpenRequest, Pod
from scheduler.framework.cycle import RequestState
from tests.builders import instance_type, node_pool, pods, settings
from tests.builders import node as real_node
from tests.sandboxes.harness import Site, bare, node, pool, sandbox, template, warm_pod

BOX = instance_type("box", 4, "8Gi", 1)
AT_ONCE = {"scaleStrategy": {"maxUnavailable": "100%"}}


def ever(site, type_):
    return [event for plan in site.plans for event in plan.events if event.type == type_]


def ever_made(site, kind):
    return len({event.name for plan in site.plans for event in plan.events if event.kind == kind})


def settle(site):
    """Play the packer, the launcher and the kubelets until none has anything to do."""
    for _ in range(100):
        site.pack()
        if site.state.settings.readiness == "Assumed":
            return
        planned = [each for each in site.state.all(Node).values() if each.planned]
        starting = sorted(name for name, each in site.state.all(Pod).items() if each.node and not each.ready)
        if planned:
            site.send([real_node(each.name, 4, labels=each.labels) for each in planned])
        elif starting:
            site.send(warm_pod(*bare(starting[:1]), on=site.pod(starting[0]).node))
        else:
            return
    raise AssertionError("it never settled")


def test_a_bought_node_names_the_pool_and_claims_behind_it_even_when_they_are_gone():
    site = Site(BOX, pool(**AT_ONCE))
    site.send(sandbox("a", 2))
    site.send(sandbox("b", 2))
    site.send(sandbox("c", 2), delete=["BatchSandbox/a"])
    site.pack()
    (planned,) = ever(site, "node.planned")
    assert planned.detail == {
        "pools": ["default/warm"],
        "pool_count": 1,
        "claims": ["default/a", "default/b"],
        "claim_count": 2,
        "requests": ["r1", "r2"],
        "request_count": 2,
    }
    purchase = planned.record.purchase
    assert (purchase.pools, purchase.claims) == (("default/warm",), ("default/a", "default/b"))


@pytest.mark.parametrize("readiness", ["Assumed", "Reported"])
def test_every_node_of_a_paced_refill_names_the_claim_that_emptied_the_buffer(readiness):
    paced = pool(buffer=(8, 8), scaleStrategy={"maxUnavailable": 2})
    site = Site(BOX, node(cpu=8), settings(readiness=readiness), paced)
    settle(site)
    assert site.send(sandbox("job", 8))["allocations"][0]["missing"] == 0
    settle(site)
    assert [bare(each.purchase.claims) for each in site.state.all(Node).values() if each.purchase] == [
        ["job"]
    ] * 2


def test_a_node_names_twenty_claims_and_counts_them_all():
    site = Site(instance_type("box", 32, "8Gi", 1), pool(size=(0, 99), **AT_ONCE))
    site.send([sandbox(f"s{n:02}") for n in range(24)], sandbox("solo", ref="", template=template()))
    site.pack()
    (planned,) = ever(site, "node.planned")
    assert bare(planned.detail["claims"]) == [f"s{n:02}" for n in range(20)]
    assert planned.record.purchase.claim_count == 25


@pytest.mark.parametrize("readiness", ["Assumed", "Reported"])
@pytest.mark.parametrize("pace", ["25%", "100%"])
@pytest.mark.parametrize("after", ["0s", "30s"])
@pytest.mark.parametrize("recycle", ["Delete", "Noop"])
def test_a_burst_buys_nodes_and_gives_them_back_without_churn(readiness, pace, after, recycle):
    warm = pool(buffer=(2, 3), size=(0, 40), recycle=recycle, scaleStrategy={"maxUnavailable": pace})
    site = Site(BOX, node_pool(disruption={"consolidateAfter": after}), settings(readiness=readiness), warm)
    for number in range(6):
        site.send(sandbox(f"s{number}", 3))
    settle(site)
    assert [each.missing for each in site.sandboxes.values()] == [0] * 6
    assert (ever_made(site, "Pod"), ever_made(site, "Node")) == (20, 5)
    assert ever(site, "pod.deleted") == ever(site, "node.released") == []
    assert not site.state.all(OpenRequest)

    site.send(delete=[f"BatchSandbox/s{number}" for number in range(6)])
    settle(site)
    site.wait(31)
    assert (ever_made(site, "Pod"), ever_made(site, "Node")) == (20, 5)
    assert len(site.pods) == (2 if recycle == "Delete" else 3)
    assert site.state.all(Node).keys() == {each.node for each in site.state.all(Pod).values()}
    quiet = site.wait(3600)
    assert (quiet.events, quiet.pack_at, quiet.wake_at) == ([], None, None)


def test_a_warm_claim_does_not_read_a_request_that_waits_for_the_packer(monkeypatch):
    site = Site(BOX, node(cpu=3), pool(buffer=(1, 1)))
    site.send(pods("big", 5, 4))
    with monkeypatch.context() as patch:
        patch.delattr(RequestState, "reopen")
        assert site.send(sandbox("job"))["allocations"][0]["missing"] == 0
    site.pack()
    assert site.outcomes["r1"].result["cost"]["hourly"] == 5


def test_an_open_claim_is_answered_when_it_is_served_while_other_pods_still_wait():
    site = Site(BOX, node(cpu=1), pool(buffer=(1, 1), recycle="Noop"), sandbox("first"))
    assert site.submit(sandbox("second"), pack=False).status == "packing"
    site.send(pods("big", 1, 4), delete=["BatchSandbox/first"])
    assert site.outcomes["r1"].result["allocations"][0]["missing"] == 0
