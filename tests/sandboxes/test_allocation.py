import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.controllers.sandboxes.allocation import ALLOCATORS, allocate
from tests.shared import vector_cases

NEEDS = st.dictionaries(st.text("abcdef", min_size=1, max_size=2), st.integers(-1, 6), max_size=6)


@pytest.mark.parametrize("case", vector_cases("allocation.json"))
def test_vector_shares_and_shortfall(case):
    """The engine's tests run the same cases with their releases."""
    needs = {request["sandbox"]: request["need"] for request in case["input"]["requests"]}
    shares = allocate(case["input"]["algorithm"], case["input"]["available"], needs)
    assert shares == (case["expected"]["allocate"], case["expected"]["shortfall"])


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(sorted(ALLOCATORS)), st.integers(0, 20), NEEDS)
def test_each_pod_goes_to_one_sandbox_and_the_rest_is_shortfall(allocator, count, needs):
    available = [f"p{number}" for number in range(count)]
    pods, shortfall = allocate(allocator, available, needs)
    handed = [pod for share in pods.values() for pod in share]
    wanted = sum(need for need in needs.values() if need > 0)
    assert sorted(handed) == sorted(available[:wanted])
    assert shortfall == wanted - len(handed)
    assert all(len(share) <= needs[sandbox] for sandbox, share in pods.items())


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 20), NEEDS)
def test_spread_shares_differ_by_at_most_one_among_those_still_in_need(count, needs):
    pods, _ = allocate("spread", [f"p{number}" for number in range(count)], needs)
    short = [len(pods.get(name, ())) for name, need in needs.items() if len(pods.get(name, ())) < need]
    assert max(short, default=0) - min(short, default=0) <= 1
