"""Moves as the command, the client and Prometheus get them from a real service."""

import csv
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from podstow import Client, Refused
from tests.cli.commands import podstow, podstow_json
from tests.ledger.fleets import Wasteful
from tests.services import Service


def test_moves_and_evictions_reach_the_client_the_command_and_the_metrics(database, database_url, tmp_path):
    fleet = Wasteful(database, ago=timedelta(minutes=5))
    fleet.consolidate()
    fleet.wait(minutes=1)
    with Service(tmp_path, database_url) as service, Client(service.url, cluster="c") as client:
        (move,) = client.moves(node="old")
        evictions = list(client.evictions(selector={"app": "web"}))
        assert [each["for"] for each in evictions] == [move["name"]] * 2
        assert service.items("/v1/clusters/c/evictions", limit=1) == evictions
        assert list(client.moves(at=move["revision"] - 1)) != [move]
        with pytest.raises(Refused, match="sandbox"):
            list(client.moves(sandbox="box"))
        latest = service.http.get("/v1/clusters/c/overview/moves").json()
        assert (latest["standing"], latest["ended"]) == ([], [move])

        where, settings = ("--cluster", "c"), {"PODSTOW_URL": service.url, "COLUMNS": "200"}
        assert podstow_json("audit", "moves", *where, **settings)["items"] == [move]
        rows = csv.DictReader(
            podstow("audit", "evictions", *where, "-o", "csv", **settings).stdout.splitlines()
        )
        assert [(row["pod"], row["for"]) for row in rows] == [
            (each["pod"], each["for"]) for each in evictions
        ]
        page = podstow("audit", "moves", *where, **settings).stdout
        for words in ("1 x small", "1.50 an hour", "2 evictions", "default/db-0 is marked do-not-disrupt"):
            assert words in page
        assert "default/web-2" in podstow("audit", "evictions", *where, **settings).stdout

        families = text_string_to_metric_families(service.http.get("/metrics").text)
        metrics = {(each.name, *each.labels.values()): each.value for f in families for each in f.samples}
        assert metrics["podstow_hourly_saved", "c"] == 1.5
        assert metrics["podstow_evictions_total", "c"] == 2
        assert metrics["podstow_moves_finished_total", "c", "done"] == 1
        assert metrics["podstow_blocked_nodes", "c", "do-not-disrupt"] == 1
