import csv

import pytest

from models.errors import InputError
from models.manifests import read_changes
from podstow.cli.files import read_sources
from tests.builders import Bench, instance_type, node, node_pool, plan, pod
from tests.cli.commands import documents, podstow
from tests.shared import public_data


def test_the_shipped_catalog_has_the_published_figures_and_reads_without_a_warning():
    changes = read_changes(read_sources(None, ["AWS:us-east-1"]), profiles=None)
    types = {each.name: each for each in changes.apply}
    assert changes.warnings == ()
    assert (types["m6a.large"].allocatable["cpu"], types["m6a.large"].capacity["cpu"]) == (1930, 2000)
    assert types["m7i.48xlarge"].labels["karpenter.k8s.aws/instance-cpu"] == "192"
    rows = csv.DictReader(public_data("ec2-us-east-1.csv").read_text().splitlines())
    assert {name: each.offerings[0].price for name, each in types.items()} == {
        row["name"]: float(row["price"]) for row in rows
    }


def test_a_region_that_is_not_shipped_is_told_the_cure():
    with pytest.raises(InputError, match=r"aws:eu-west-1.*aws:us-east-1.*podstow catalog aws"):
        read_sources(None, ["aws:eu-west-1"])


def test_the_hint_is_for_pods_that_lack_any_catalog_and_tables_show_the_capacity_type():
    assert "--catalog aws:us-east-1" in podstow("plan", "-", stdin=documents(node("n"), pod("p", 5))).stdout
    spot = instance_type("t", 4, "4Gi", offerings=[{"price": 1, "capacityType": "spot"}])
    told = podstow("plan", "-", stdin=documents(spot, pod("p", 5), pod("q"))).stdout
    assert "Hint" not in told and " spot " in told


@pytest.mark.parametrize(("memory", "warned"), [("16", 1), (16384, 1), ("16Gi", 0), (2**34, 0)])
def test_memory_that_lacks_its_unit_is_warned_of(memory, warned):
    warnings = plan(instance_type("a", 4, memory, 1), instance_type("b", 4, memory, 1))["warnings"]
    assert ["such as 16Gi" in each for each in warnings] == [True] * warned


def test_only_deleting_the_last_node_pool_warns():
    bench = Bench(instance_type("t", 4, "4Gi", 1), node_pool("a"), node_pool("b"))
    assert bench.send(delete=["NodePool/a"])["warnings"] == []
    assert bench.send(node_pool("c"), delete=["NodePool/b"])["warnings"] == []
    assert "any architecture" in bench.send(delete=["NodePool/c"])["warnings"][0]
    assert bench.send(pod("p"))["warnings"] == []
