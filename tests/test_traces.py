"""Real traces get the same faultless answer from `plan`, the embedded service and workers on Redis."""

import pytest

from bench.workloads import Workload, as_list
from tests.cli.commands import podstow_json
from tests.services import MODES, ClusterClient, running_service

TRACES = ["place-openb", "pack-openb-cpu"]


@pytest.fixture(scope="module")
def workloads():
    return {name: Workload.named(name) for name in TRACES}


@pytest.fixture(scope="module")
def plans(workloads, tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")
    for name, workload in workloads.items():
        (folder / f"{name}.json").write_bytes(as_list(workload.items))
    # A fork would share the service's hash seed.
    return {name: podstow_json("plan", folder / f"{name}.json", PYTHONHASHSEED="random") for name in TRACES}


@pytest.mark.parametrize("name", TRACES)
def test_the_checker_finds_no_fault_in_a_plan(workloads, plans, name):
    workloads[name].check(plans[name])


@pytest.mark.parametrize("mode", MODES)
def test_a_service_agrees_with_plan_and_keeps_its_rows_over_a_restart(mode, request, workloads, plans):
    with running_service(mode, request, workers=2) as service:
        clusters = {name: ClusterClient(service, name) for name in TRACES}
        # Both are sent before either is awaited, so that two workers have a cluster each.
        sent = {name: clusters[name].post_body(as_list(workloads[name].items)) for name in TRACES}
        for name, cluster in clusters.items():
            answer = service.http.get(sent[name].headers["Location"], params={"wait": 240}).json()
            assert answer["status"] == "done", answer["error"]
            workloads[name].check(answer["result"])
            assert answer["result"] == plans[name]
            assert_lists_match(cluster.state(), answer["result"])

        def audit():
            answers = [service.http.get(each.headers["Location"]).json() for each in sent.values()]
            return answers, service.items("/v1/clusters"), [each.everything() for each in clusters.values()]

        before = audit()
        service.restart()
        assert audit() == before


def assert_lists_match(lists, result):
    def packed(packings):
        return {
            pod: node["name"] for packing in packings for node in packing["nodes"] for pod in node["pods"]
        }

    node_of = {each["pod"]: each["node"] for each in result["placements"]} | packed(result["packings"])
    assert {each["pod"]: each["node"] for each in lists["placements"]} == node_of
    assert packed(lists["packings"]) == packed(result["packings"])
    assert {each["name"] for each in lists["pending"]} == {each["name"] for each in result["unschedulable"]}
    assert sum(node["pods"] for node in lists["nodes"]) == len(node_of)
    for node in lists["nodes"]:
        assert all(amount <= node["allocatable"][name] for name, amount in node["requested"].items())
