"""Nodes and victims recorded from the real kube-scheduler."""

import pytest

from tests.builders import plan, seats, settings
from tests.shared import vector_cases


@pytest.mark.parametrize("case", vector_cases("preemption.jsonl"))
def test_same_node_and_same_victims(case):
    result = plan(settings(preemption="First"), case["objects"], case["pod"])
    name = case["pod"]["metadata"]["name"]
    assert seats(result).get(name) == case["node"]
    assert sorted(result["evictions"], key=lambda each: each["pod"]) == [
        {"pod": f"default/{victim}", "node": case["node"], "reason": "Preemption", "for": f"default/{name}"}
        for victim in sorted(case["victims"])
    ]
