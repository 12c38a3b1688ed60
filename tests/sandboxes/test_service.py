"""Sandboxes through the real service, where only its own timer can end one."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.builders import instance_type
from tests.cli.commands import podstow
from tests.sandboxes.harness import aiming, bare, node, pool, sandbox
from tests.servers import eventually
from tests.services import MODES, ClusterClient, Service, running_service


def after(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def until(name, moment):
    return sandbox(name, expireTime=moment.isoformat())


def expired(cluster):
    events = [each for each in cluster.items("events") if each["type"] == "sandbox.expired"]
    return {bare([each["name"]])[0]: datetime.fromisoformat(each["time"]) for each in events}


@pytest.mark.parametrize("mode", MODES)
def test_a_sandbox_expires_unless_renewed_even_if_the_service_was_down(mode, request):
    with running_service(mode, request) as service:
        cluster = ClusterClient(service, "expiry")
        cluster.send(node(), pool(buffer=(3, 3)))
        due = after(2)
        cluster.send(until("brief", due), until("renewed", due))
        cluster.send(until("renewed", after(3600)))
        assert eventually(lambda: expired(cluster)).keys() == {"brief"}
        # Generous, for a busy machine: it shows that the timer was set for this moment.
        assert due <= expired(cluster)["brief"] < due + timedelta(seconds=5)

        due = after(4)
        cluster.send(until("unattended", due))
        service.stop()
        time.sleep(max(0, (due - after(0)).total_seconds()))
        service.start()
        assert eventually(lambda: expired(cluster).get("unattended")) >= due
        assert set(cluster.column("allocations", "sandbox")) == {"default/renewed"}


def test_the_nodes_list_names_the_pool_and_claim_behind_a_bought_node(request):
    with running_service("embedded", request) as service:
        cluster = ClusterClient(service, "origins")
        cluster.send(instance_type("box", 4, "8Gi", 1), pool(), sandbox("job"))
        (bought,) = cluster.items("nodes")
        assert (bought["pools"], bought["pool_count"]) == (["default/warm"], 1)
        assert (bought["claims"], bought["claim_count"]) == (["default/job"], 1)


def test_a_pools_figures_are_listed_and_scraped_and_its_choices_replay(tmp_path, database_url):
    with Service(tmp_path, database_url) as service:
        cluster = ClusterClient(service, "goals")
        cluster.send(instance_type("four", 4, "64Gi", 2), aiming(buffer=(2, 9)), pool("plain"))
        cluster.send(sandbox("warm"))
        cluster.send(sandbox("cold", 3))
        cluster.send(aiming("95%", buffer=(2, 3)))
        plain, sized = cluster.items("pools")
        figures = ("claims", "warm_claims", "warm_goal", "buffer", "idle_hourly_cost")
        assert [plain[each] for each in figures] == [0, 0, None, None, None]
        assert [sized[each] for each in figures] == [2, 1, 0.95, 3, 1.5]
        assert sized["warm_share"] == pytest.approx(0.5, abs=0.001) and sized["idle_cost"] > 0
        metrics = service.http.get("/metrics").text
        for line in ("claims_total 2.0", "warm_goal 0.95", "buffer 3.0", "idle_hourly_cost 1.5"):
            assert "podstow_pool_" + line.replace(" ", '{cluster="goals",pool="default/warm"} ') in metrics
        page = podstow("audit", "pools", "--cluster=goals", PODSTOW_URL=service.url, COLUMNS="300").stdout
        assert "default/warm 2 50.00% 95.00% 3 1.50" in " ".join(page.split())
        assert f"default/warm: {sized['buffer_reason']}" in page
    assert podstow("replay", PODSTOW_DATABASE_URL=database_url).returncode == 0
