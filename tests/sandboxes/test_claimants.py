"""What the engine holds a claim token to, and claims that fail at once."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from models.claimants import Claimant
from models.labels import FAIL_FAST
from tests.builders import NOW, changes, instance_type
from tests.sandboxes.harness import Site, node, pool, sandbox, stamp

OURS = Claimant("ours", ("default/warm",), max_pods=3, max_ttl=timedelta(seconds=60))
THEIRS = Claimant("theirs", namespaces=("default",))


def by(claimant, *manifests, delete=()):
    return replace(changes(*manifests, delete=delete), claimant=claimant)


def errors(site, *requests):
    """Of one batch."""
    return [each.error for each in site.decide(*requests).outcomes.values()]


def hasty(*arguments, **options):
    written = sandbox(*arguments, **options)
    written["metadata"].setdefault("annotations", {})[FAIL_FAST] = "true"
    return written


@pytest.fixture
def site():
    return Site(node(), pool(size=(5, 5)))


@pytest.mark.parametrize("maker", [THEIRS, None], ids=["another token's", "an operator's"])
def test_a_token_cannot_touch_a_sandbox_that_it_did_not_make(site, maker):
    site.decide(by(maker, sandbox("s", 2)))
    before = site.sandboxes["default/s"]
    gone = ["BatchSandbox/s"]
    failed = errors(site, by(OURS, sandbox("s", 0)), by(OURS, sandbox("s"), delete=gone))
    assert all("this token did not make it" in each for each in failed)
    answers = site.decide(by(OURS, delete=gone), by(OURS, delete=["BatchSandbox/t"])).outcomes.values()
    real, absent = (each.result["warnings"][0] for each in answers)
    assert real.replace("default/s", "default/t") == absent
    assert site.sandboxes["default/s"] == before


def test_an_operator_s_change_leaves_the_owner_who_can_still_renew_and_shrink(site):
    site.decide(by(OURS, sandbox("s")))
    site.send(sandbox("s", 5, expireTime=stamp(999)))
    requests = [sandbox("s", 5, expireTime=stamp(999)), sandbox("s", 4, expireTime=stamp(9)), sandbox("s", 5)]
    kept, shrunk, grown = errors(site, *(by(OURS, each) for each in requests))
    assert (kept, shrunk) == (None, None)
    assert grown.endswith("it may hold 3, holds or waits for 4, and asks for 1 more.")


def test_a_result_never_shows_the_next_holder_of_a_name(site):
    batch = by(OURS, sandbox("s")), by(OURS, delete=["BatchSandbox/s"]), by(THEIRS, sandbox("s"))
    assert [len(each.result["allocations"]) for each in site.decide(*batch).outcomes.values()] == [0, 0, 1]


def test_nor_does_that_of_a_request_which_waited_for_the_packer():
    site = Site(instance_type("big", "4", "8Gi", 0.5), pool(buffer=(0, 0)))
    ((first, outcome),) = site.decide(by(OURS, sandbox("s"))).outcomes.items()
    assert outcome.status == "packing"
    site.decide(by(OURS, delete=["BatchSandbox/s"]), by(THEIRS, sandbox("s")))
    site.pack()
    assert site.held("s") and site.outcomes[first].result["allocations"] == []


@pytest.mark.parametrize(
    "room",
    [
        pytest.param({"delete": ["BatchSandbox/a"]}, id="deleted"),
        pytest.param({"expireTime": stamp(-1)}, id="expired"),
        pytest.param({"release": True}, id="one pod released"),
    ],
)
@pytest.mark.parametrize(("claimant", "size"), [(OURS, 3), (None, 5)], ids=["under a cap", "in a full pool"])
def test_pods_given_back_can_be_claimed_again_in_the_same_batch(site, room, claimant, size):
    site.decide(by(claimant, sandbox("a", size)))
    room = room | ({"release": site.held("a")[:1]} if "release" in room else {})
    giving = by(claimant, **room) if "delete" in room else by(claimant, sandbox("a", size, **room))
    early, _, late = errors(site, by(claimant, hasty("b")), giving, by(claimant, hasty("b")))
    assert early and not late and len(site.held("b")) == 1


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        pytest.param(None, 60, id="none gets the cap"),
        pytest.param(30, 30, id="less is kept"),
        pytest.param(63, 60, id="a fast clock is forgiven"),
        pytest.param(66, None, id="more is refused"),
    ],
)
def test_the_cap_on_time_to_live(site, asked, given):
    (error,) = errors(site, by(OURS, sandbox("s", expireTime=asked and stamp(asked))))
    if given is None:
        assert "is 66 s away, and the token ours allows 60 s" in error and not site.sandboxes
        return
    site.wait(10)
    site.decide(by(OURS, sandbox("s", 2)))  # scaling renews nothing
    assert site.sandboxes["default/s"].expire_time == NOW + timedelta(seconds=given)


@pytest.mark.parametrize("seed", range(4))
def test_no_run_of_requests_passes_a_cap(site, seed):
    rng, reached = random.Random(seed), 0

    def request():
        claimant, name = rng.choice([OURS, OURS, THEIRS]), rng.choice("abcd")
        if rng.random() < 0.2:
            return by(claimant, delete=[f"BatchSandbox/{name}"])
        expiry = rng.choice([None, *((site.now + timedelta(seconds=each)).isoformat() for each in (-1, 15))])
        given = rng.sample(site.pods, min(len(site.pods), rng.randint(0, 2)))
        return by(claimant, sandbox(name, rng.randint(0, 3), expireTime=expiry, release=given))

    for _ in range(40):
        site.now += timedelta(seconds=rng.choice([0, 10]))
        site.decide(*(request() for _ in range(rng.randint(1, 5))))
        claimed = sum(
            len(each.pods) + each.missing for each in site.sandboxes.values() if each.owner == "ours"
        )
        assert claimed == site.state.sandbox_index.demand_by_owner["ours"] <= 3
        reached = max(reached, claimed)
    assert reached == 3


def test_a_missing_pool_fails_the_claim_and_the_nearest_that_it_may_use_is_named(site):
    site.send(pool("python"), pool("pytorch"))
    limited = Claimant("limited", ("default/pyhton", "default/warm"))
    claim = hasty("s", ref="pyhton")
    assert errors(site, by(None, claim), by(limited, claim)) == [
        f"BatchSandbox default/s: Pool default/pyhton does not exist. The nearest pool is default/{name}."
        for name in ("python", "warm")
    ]
    assert not site.sandboxes
    assert errors(Site(), by(None, claim))[0].endswith("There is no pool at all.")


def test_an_all_or_nothing_claim_fails_at_once_and_counts_as_any_other(site):
    def whole(name, replicas):
        written = hasty(name, replicas)
        written["metadata"]["annotations"]["podstow.io/all-or-nothing"] = "true"
        return by(None, written)

    huge, first, second, plain = errors(
        site, whole("huge", 6), whole("a", 4), whole("b", 2), by(None, hasty("c", 2))
    )
    assert "with 0 claimed and 6 more wanted" in huge and first is None
    assert "with 4 claimed and 2 more wanted" in second and "with 4 claimed and 2 more wanted" in plain


def test_a_full_pool_fails_only_the_claims_past_its_limit(site):
    site.send(pool("warm2", image="other"), pool("same-image"), pool("warmer", size=(0, 1)))
    failed = errors(site, *(by(None, hasty(name, 2)) for name in "abc"), by(OURS, hasty("d", 2)))
    full = "Pool default/warm is full: poolMax is 5, with 4 claimed and 2 more wanted."
    assert failed == [
        None,
        None,
        f"BatchSandbox default/c: {full} The nearest pool with room is default/same-image.",
        f"BatchSandbox default/d: {full} There is no pool with room for this token.",
    ]
    site.send(sandbox("patient", 9))
    assert errors(site, by(None, hasty("a", 2, expireTime=stamp(99)))) == [None]


def test_claims_on_any_pool_fail_once_the_batch_has_filled_them_all(site):
    site.send(pool("other", size=(0, 3)))
    *served, failed = errors(site, *(by(None, hasty(name, 3, ref="*")) for name in "abc"))
    assert served == [None, None] and failed.startswith("0/2 pools are eligible")
    assert sorted(len(site.held(name)) for name in "ab") == [3, 3]


@pytest.mark.parametrize("whole", ["true", "false"])
@pytest.mark.parametrize(
    "supply",
    [[instance_type("big", "4", "8Gi", 0.5)], [instance_type("tiny", "100m", "1Gi", 1)], [node(cpu=2)], []],
    ids=["nodes on their way", "none to buy", "too little room", "no room"],
)
def test_the_cause_of_a_wait_does_not_name_another_s_sandbox(supply, whole):
    def claim(name, replicas, whole):
        written = sandbox(name, replicas)
        written["metadata"].setdefault("annotations", {})["podstow.io/all-or-nothing"] = whole
        return written

    site = Site(*supply, pool(buffer=(0, 0), size=(0, 20)))
    site.decide(by(THEIRS, claim("secret", 4, "true")))
    site.decide(by(OURS, claim("s", 3, whole)))
    assert "secret" not in site.sandboxes["default/s"].waiting.message
    site.pack()
    assert "secret" not in str(site.sandboxes["default/s"].waiting)
