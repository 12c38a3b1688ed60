"""What `podstow kube --observe` records can be simulated."""

from tests import builders as b
from tests.bridge.admin import ready_node
from tests.bridge.test_dump import TYPE, pod_of
from tests.cli.commands import podstow_json


def test_an_observed_pod_and_its_successor_are_one_pod_in_the_simulation(kube, bridge, ledger_service):
    kube.create([ready_node(name, labels={TYPE: "large"}) for name in "ab"])
    kube.create(pod_of("web", "x", on="a"), pod_of("web", "y", on="b"))
    running = bridge("--observe")
    ledger = running.ledger

    def sees(*names):
        pods = ledger.get("placements").json().get("items", [])
        return sorted(each["pod"][-1] for each in pods) == list(names)

    running.eventually(lambda: sees("x", "y"))
    catalog = b.instance_type("large", "4", "8Gi", 3600), b.instance_type("small", "2", "8Gi", 360)
    ledger.send(*catalog, b.settings(packWindow={"idle": "0s", "max": "0s"}))
    kube.http.delete(kube.path("Pod", "web-5d4f8-y"), params={"gracePeriodSeconds": 0}).raise_for_status()
    kube.create(pod_of("web", "z", on="a"))
    running.eventually(lambda: sees("x", "z"))

    options = ("--cluster", ledger.name, "--since=7d", "--boot=0s")
    result = podstow_json("simulate", *options, PODSTOW_DATABASE_URL=ledger_service.database_url)

    assert sorted(stay["pod"][-1] for stay in result["history"]["stays"]) == ["x", "y"]
    assert [node["instance_type"] for node in result["history"]["nodes"]] == ["small"]
    assert 0 < result["bill"] < result["actual_bill"] / 10
