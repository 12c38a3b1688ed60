"""Quotas as the client and the commands get them from a real service."""

import pytest

from podstow import Client, Refused
from tests.builders import elastic_quota, node, node_pool, pod, pods, resource_quota, settings
from tests.cli.commands import podstow
from tests.gangs.harness import job
from tests.gangs.test_over_time import SMALL
from tests.services import Service


def a_gang_takes_back_quota_and_buys(client):
    teams = elastic_quota("default", 16), elastic_quota("other", 16)
    market = settings(preemption="LastResort", consolidation="Advise"), SMALL, node_pool(limits={"cpu": 28})
    client.apply([*market, *teams, *pods("b", 5, "4", namespace="other")])
    refused = client.apply([job("g", 4)])
    assert (len(refused["unschedulable"]), refused["evictions"]) == (4, [])
    member = refused["unschedulable"][0]["name"]
    assert "ElasticQuota default/team" in client.explain("pod", member)["summary"]
    assert [(each["held_back"], each["waiting"]) for each in client.quotas()] == [(4, 4), (0, 0)]

    client.apply([node_pool(limits={"cpu": 32})])
    explained = client.explain("pod", member)
    assert "as a member of a gang" in explained["summary"]
    assert "belongs to a gang, Job default/g" in str(client.explain("node", explained["node"]))
    assert [each["used"] for each in client.quotas()] == [{"cpu": 16000}] * 2


def test_use_borrowing_and_waiting_pods_are_listed_explained_and_verified(tmp_path):
    url = f"sqlite:///{tmp_path / 'podstow.db'}"
    quotas = [elastic_quota("a", 1, 3), elastic_quota("b", 2), resource_quota({"pods": 4}, namespace="a")]
    with Service(tmp_path, url) as service, Client(service.url) as client:
        client.apply([settings(preemption="First"), node("n", "8"), *quotas, *pods("p", 6, namespace="a")])
        listed = list(client.quotas())
        figures = ("name", "used", "borrowed", "held_back", "waiting")
        assert [tuple(map(each.get, figures)) for each in listed] == [
            ("a/team", {"cpu": 3000}, {"cpu": 2000}, 1, 3),
            ("a/compute", {"pods": 4}, {}, 2, 3),
            ("b/team", {"cpu": 0}, {}, 0, 0),
        ]
        assert service.items("/v1/clusters/default/quotas", limit=1) == listed
        assert list(client.quotas(namespace="b")) == listed[2:]
        with pytest.raises(Refused, match="node"):
            list(client.quotas(node="n"))
        assert "ResourceQuota a/compute holds it back" in client.explain("pod", "a/p-5")["summary"]
        page = podstow("audit", "quotas", PODSTOW_URL=service.url, COLUMNS="200").stdout
        assert "3, holding back 3 pods; 1 borrowing" in page
        assert "a/team ElasticQuota cpu 3 1 3 2 1 3" in " ".join(page.split())

        assert len(client.apply([pod("owner", "2", namespace="b")])["evictions"]) == 2
        assert "b/owner" in client.explain("pod", "a/p-2")["summary"]
        assert list(client.quotas(at=listed[0]["revision"])) == listed != list(client.quotas())
        with Client(service.url, cluster="gangs") as other:
            a_gang_takes_back_quota_and_buys(other)
    for command in ("verify", "replay"):
        assert podstow(command, PODSTOW_DATABASE_URL=url).returncode == 0
