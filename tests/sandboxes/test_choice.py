import pytest

from models.errors import InputError
from scheduler.controllers.sandboxes.choice import Candidate, choose_pool
from tests.builders import changes, settings
from tests.sandboxes.harness import API, Site, bare, node, pool, sandbox, template
from tests.shared import vector_cases


def record(manifest):
    (parsed,) = changes(manifest).apply
    return parsed


@pytest.mark.parametrize("case", vector_cases("pool_assignment.json"))
def test_vector(case):
    given, expected = case["input"], case["expected"]
    cluster = settings(poolProfile=given["profile"]) if given["profile"] else settings()
    if expected.get("error") == "invalid_profile":
        with pytest.raises(InputError, match="poolProfile"):
            record(cluster)
        return
    candidates = [
        Candidate(
            record({"apiVersion": API, "kind": "Pool", **each}),
            each.get("status", {}).get("total", 0),
            each.get("status", {}).get("allocated", 0),
        )
        for each in given["pools"]
    ]
    claim = record({"apiVersion": API, "kind": "BatchSandbox", **given["sandbox"]})

    choice = choose_pool(claim, candidates, record(cluster).pool_profile)

    rejected = zip(bare(choice.rejected), choice.rejected.values(), strict=True)
    assert [{"pool": name, "failed": list(failed)} for name, failed in rejected] == expected["rejected"]
    assert dict(zip(bare(choice.scores), choice.scores.values(), strict=True)) == expected.get("scores", {})
    if "pool" in expected:
        assert choice.pool == f"default/{expected['pool']}"
    else:
        assert choice.pool is None
        headline, *lines = choice.refusal().message.splitlines()
        assert headline.startswith(f"0/{expected['total_pools']} ")
        assert expected["sandbox"] in headline
        assert len(lines) == expected["total_pools"]


def test_no_eligible_pool_lists_each_pools_reasons():
    site = Site(node(), pool("go", image="golang", size=(0, 1)), pool("small", size=(0, 2)))
    result = site.send(sandbox("job", 3, ref="*", template=template()))
    assert result["allocations"] == []
    (refused,) = result["unschedulable"]
    assert refused["message"].splitlines() == [
        "0/2 pools are eligible for sandbox default/job.",
        "  default/go: capacity: poolMax is 1, with 0 allocated and 3 wanted; "
        "image: wants one of the images [runner:1], the pool has [golang]",
        "  default/small: capacity: poolMax is 2, with 0 allocated and 3 wanted",
    ]
    assert refused["reasons"] == {"capacity": 2, "image": 1, "PoolCapacityExhausted": 1}


def test_a_sandbox_with_a_template_is_served_once_a_pool_appears():
    site = Site(node(), sandbox("job", ref="*", template=template()))
    site.send(pool())
    assert len(site.held("job")) == 1
    assert site.why("job") is None
    assert site.events("sandbox.assigned")[0].detail["scores"] == {"default/warm": 0}


@pytest.mark.parametrize("recycle", ["Delete", "Noop"])
def test_a_release_lets_a_refused_sandbox_choose_again(recycle):
    site = Site(node(), pool(size=(0, 1), recycle=recycle), sandbox("first"))
    site.send(sandbox("second", ref="*"))
    assert site.held("second") == []
    site.send(delete=["BatchSandbox/first"])
    assert len(site.held("second")) == 1


def test_a_changed_profile_lets_a_refused_sandbox_choose_again():
    site = Site(node(), pool(image="other"), sandbox("job", ref="*", template=template()))
    site.send(settings(poolProfile={"plugins": {"predicate": ["capacity"]}}))
    assert len(site.held("job")) == 1


def test_a_burst_of_claims_does_not_overbook_one_pool():
    site = Site(node(), pool("a", buffer=(2, 2), size=(0, 2)), pool("b", buffer=(2, 2), size=(0, 2)))
    result = site.send(*(sandbox(f"s{number}", ref="*") for number in range(4)))
    assert bare(each["pool"] for each in result["allocations"]) == ["a", "b", "a", "b"]
    assert {each["missing"] for each in result["allocations"]} == {0}


def test_the_choice_stands_when_a_better_pool_appears():
    site = Site(node(), pool("b"), sandbox("job", ref="*"))
    site.send(pool("a", buffer=(5, 5)))
    (allocation,) = site.send(sandbox("job", 2, ref="*"))["allocations"]
    assert (allocation["pool"], len(allocation["pods"])) == ("default/b", 2)


def test_a_pool_in_another_namespace_is_not_considered():
    elsewhere = pool()
    elsewhere["metadata"]["namespace"] = "other"
    assert Site(node(), elsewhere, sandbox("job", ref="*")).why("job").startswith("0/0 pools")
