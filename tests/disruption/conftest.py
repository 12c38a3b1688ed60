import pytest

pytest.register_assert_rewrite("tests.disruption.harness")


@pytest.fixture(params=["Assumed", "Reported"])
def readiness(request):
    return request.param
