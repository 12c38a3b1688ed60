"""Heartbeats, metrics and logs of the real processes."""

import json
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ledger.db.database import Database
from tests.api.manifests import catalog, pack_window
from tests.builders import node, pod
from tests.cli.commands import documents, podstow, podstow_json, running
from tests.ledger.helpers import query
from tests.servers import eventually
from tests.services import ClusterClient, Service


def scrape(service, **headers):
    answer = service.http.get("/metrics", headers=headers)
    assert answer.status_code == 200, answer.text
    return {
        (sample.name.removeprefix("podstow_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(answer.text)
        for sample in family.samples
    }


def workers(service):
    return [queue["workers"] for queue in service.http.get("/v1/status").json()["queues"]]


def test_the_embedded_service_reports_what_it_did_and_forgets_none_of_it(tmp_path, database_url):
    secret = pod("web")
    secret["spec"]["containers"][0]["env"] = [{"name": "KEY", "value": "sesame"}]
    with Service(tmp_path, database_url) as service:
        cluster = ClusterClient(service, "shop")
        cluster.send(pack_window(), catalog())
        bought = cluster.post([secret, pod("huge", 64)], wait=60).json()
        assert "notice" not in bought
        eventually(lambda: workers(service) == [1, 1])
        figures = scrape(service)
        assert figures["requests_finished_total", "shop", "done"] == 2
        assert figures["pending_pods", "shop"] == 1
        assert figures["hourly_cost", "shop"] == 0.5
        assert figures["batch_requests_sum",] == 2
        assert figures["decide_seconds_count",] == figures["decide_seconds_bucket", "+Inf"] >= 3
        assert figures["pack_seconds_sum",] > 0
        page = podstow("status", PODSTOW_URL=service.url).stdout
        assert page.splitlines()[-1].split()[2:] == ["0", "2", "0", "1", "0.50"]

        assert service.stop() == [0]
        assert "sesame" not in service.log()
        lines = [json.loads(line) for line in service.log().splitlines()]
        database = Database(database_url)
        assert query(database, "SELECT * FROM heartbeats") == []
        revisions = query(database, "SELECT revision FROM batches ORDER BY revision")
        database.dispose()
        assert [(line["revision"],) for line in lines if line["message"] == "Committed a batch"] == revisions
        its_own = [line for line in lines if bought["id"] in line.get("requests", ())]
        assert {line["message"] for line in its_own} == {"Accepted a request", "Committed a batch"}
        assert {line["cluster"] for line in its_own} == {"shop"}

        service.start()
        assert scrape(service)["requests_finished_total", "shop", "done"] == 2

        ClusterClient(service, "lab").send(node("n"))
        arguments = "token", "create", "lab", "--access", "read", "--cluster", "lab"
        token = podstow(*arguments, PODSTOW_DATABASE_URL=database_url).stdout.strip()
        figures = scrape(service, Authorization=f"Bearer {token}")
        assert (figures["batch_requests_sum",], figures["pack_seconds_count",]) == (1, 0)
        assert not [key for key in figures if "shop" in key]
        seen = podstow_json("status", PODSTOW_URL=service.url, PODSTOW_TOKEN=token)
        assert [each["name"] for each in seen["clusters"]] == ["lab"]


def test_a_request_says_which_worker_it_lacks_until_one_comes(tmp_path, database_url, redis_url):
    settings = {"PODSTOW_DATABASE_URL": database_url, "PODSTOW_REDIS_URL": redis_url}
    settings["PODSTOW_LEASE_SECONDS"] = "3"  # a killed worker counts as alive for that long
    with Service(tmp_path, database_url, redis_url, workers=0) as service:
        receipt = ClusterClient(service, "default").post([pack_window(), catalog(), pod("web")], wait=0.1)
        assert "No worker is alive for the decide queue" in receipt.json()["notice"]

        def request():
            return service.http.get(receipt.headers["Location"]).json()

        remote = {"PODSTOW_URL": service.url}
        late = podstow("submit", "-", "--timeout", 0, stdin=documents(node("n", "100m")), code=1, **remote)
        assert "No worker is alive for the decide queue" in late.stderr
        figures = scrape(service)
        assert (figures["backlog", "decide"], figures["workers", "decide"]) == (2, 0)
        assert figures["backlog_oldest_age_seconds", "decide"] >= 0.1

        with (
            running("wait", request()["id"], cwd=tmp_path, **remote) as (waiter, said),
            running("worker", "--queues", "decide", cwd=tmp_path, **settings) as (decider, _),
        ):
            eventually(lambda: "No worker is alive for the pack queue" in said.read_text(), 90)
            assert request()["status"] == "packing"
            assert "pack queue" in request()["notice"]
            with running("worker", "--queues", "pack", cwd=tmp_path, **settings):
                assert waiter.wait(90) == 0
                assert "notice" not in request()
                eventually(lambda: workers(service) == [1, 1])
            assert workers(service)[1] == 0
            figures = podstow_json("status", **remote)
            assert (figures["clusters"][0]["done"], figures["clusters"][0]["hourly_cost"]) == (2, 0.5)
            decider.send_signal(signal.SIGKILL)
            eventually(lambda: workers(service) == [0, 0])


@pytest.mark.parametrize("name", ["PODSTOW_LOG_FORMAT", "PODSTOW_LOG_LEVEL"])
def test_a_bad_log_setting_is_named(tmp_path, name):
    assert name in podstow("serve", "--port", "0", cwd=tmp_path, code=2, **{name: "loud"}).stderr
