"""A ledger that version 1 wrote opens whole. v1/write_ledger.py made the dumps and recorded the answers."""

import json
import lzma
import re
import sqlite3
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import inspect

from ledger.db.database import Database
from tests.builders import pod
from tests.cli.commands import podstow, podstow_json
from tests.compatibility.test_surface import PLUGGED, V1
from tests.ledger.helpers import query
from tests.servers import eventually
from tests.services import ClusterClient, Service

# From models/records.py and scheduler/ of version 1. Reports are stored only in their requests.
REPORTS = {"Launch", "LaunchFailure", "BindFailure"}
PLAIN_KINDS = """
    Bridge Cluster DaemonSet Deployment InstanceType Job Namespace Node NodePool PersistentVolume
    PersistentVolumeClaim Pod Pool PriorityClass ReplicaSet ReplicationController Service StatefulSet
"""
OTHER_KINDS = "BatchSandbox IdleNode Packing PoolStatus SetAside"
KINDS = {*PLAIN_KINDS.split(), *OTHER_KINDS.split(), "OpenRequest"}
VERBS = {
    "node": "arrived expired idle idle_ended launch_failed launching planned "
    "recharged released renamed starting",
    "offering": "restored set_aside",
    "packing": "ended narrowed planned substituted",
    "pod": "adopted bind_failed condemned created displaced moved packed placed recycled refused released "
    "restarting retrying updated waiting",
    "pool": "status",
    "request": "done packing",
    "sandbox": "allocated applied assigned deleted expired lost released waiting",
}
EVENT_TYPES = {
    *(f"{noun}.{verb}" for noun, verbs in VERBS.items() for verb in verbs.split()),
    *(f"{kind.lower()}.applied" for kind in PLAIN_KINDS.split()),
    *(f"{kind.lower()}.deleted" for kind in KINDS - {"OpenRequest"}),
}
# What an explanation keeps even if this engine would decide otherwise.
RECORDED_FACTS = ("summary", "outcome", "decided", "deleted", "timeline")


@pytest.fixture
def released(database_url):
    """What version 1 recorded. Its ledger is at `database_url`, not migrated."""
    dialect = database_url.partition(":")[0]
    fixture = json.loads(lzma.decompress((V1 / f"{dialect}.json.xz").read_bytes()))
    if dialect == "sqlite":
        with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(fixture["dump"])
    else:
        with psycopg.connect(database_url) as connection:
            # Without psql's own commands, and the settings that another version of the server may lack.
            connection.execute(re.sub(r"^(\\|SET ).*$", "", fixture["dump"], flags=re.M))
    return fixture


@pytest.fixture
def ledger(released, database_url):
    database = Database(database_url)
    yield database
    database.dispose()


def within(found, expected):
    """`found`, less the keys that `expected` does not have."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: within(value, expected[key]) for key, value in found.items() if key in expected}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(within, found, expected))
    return found


def columns(database):
    with database.read() as connection:
        tables = inspect(connection)
        names = {*tables.get_table_names(), *tables.get_view_names()} - {"podstow_version"}
        return {name: [each["name"] for each in tables.get_columns(name)] for name in names}


def rows(database, shape):
    return {
        table: sorted(map(repr, query(database, f"SELECT {', '.join(names)} FROM {table}")))
        for table, names in shape.items()
    }


def test_it_holds_every_kind_and_event_type_and_migrating_changes_no_row(ledger, database_url):
    assert set(query(ledger, "SELECT type FROM events")) == {(each,) for each in EVENT_TYPES}
    own_tables = {"Node": "nodes", "Pod": "pods", "Packing": "packings", "BatchSandbox": "sandboxes"}
    own_tables["PoolStatus"] = "pools"
    present = {kind for (kind,) in query(ledger, "SELECT kind FROM objects WHERE until_revision IS NULL")}
    assert present == KINDS - own_tables.keys()
    asked = query(ledger, "SELECT CAST(changes AS text) FROM requests WHERE changes IS NOT NULL")
    assert {each["kind"] for (text,) in asked for each in json.loads(text).get("apply", ())} > REPORTS
    assert set(query(ledger, "SELECT status FROM requests")) == {
        ("queued",),
        ("packing",),
        ("done",),
        ("failed",),
    }

    shape = columns(ledger)
    before = rows(ledger, shape)
    assert {table for table, found in before.items() if not found} == {"leases", "trials", "heartbeats"}
    podstow("migrate", PODSTOW_DATABASE_URL=database_url)
    assert rows(ledger, shape) == before


def test_it_answers_as_before_and_goes_on(released, ledger, database_url, redis_url, tmp_path):
    def bearer(name):
        return {"Authorization": f"Bearer {released['tokens'][name]}"}

    def audited(**settings):
        settings["PODSTOW_DATABASE_URL"] = database_url
        podstow("verify", **settings)
        reports = podstow_json("replay", **settings)["clusters"]
        assert sum(each["difference_count"] + each["breach_count"] for each in reports) == 0
        return {each["cluster"]: each for each in reports}

    service = Service(tmp_path, database_url, redis_url, workers=0)
    service.environment |= PLUGGED
    with service:
        statuses = [
            service.http.get(f"/v1/clusters/{cluster}/nodes", headers=bearer(token)).status_code
            for token, cluster in (("shop", "shop"), ("shop", "fleet"), ("gone", "shop"))
        ]
        assert statuses == [200, 403, 401]
        service.http.headers.update(bearer("ops"))
        recomputed = set()
        for path, expected in released["answers"].items():
            found = service.http.get(path).json()
            if found.get("evidence") == "differs":
                assert "made by engine version 1" in found["notes"][0], path
                expected = {key: expected[key] for key in RECORDED_FACTS}
            elif found.get("evidence") == "recomputed":
                recomputed.add(found["kind"])
            assert within(found, expected) == expected, path
        assert recomputed == {"pod", "node", "sandbox"}
        metrics = [
            set(re.findall(r"^# TYPE .*", each, re.M))
            for each in (released["metrics"], service.http.get("/metrics").text)
        ]
        assert metrics[0] and metrics[0] <= metrics[1]

        # Without the plugin, too: an older batch is not decided again.
        older = {name: each["older_batches"] for name, each in audited().items()}
        assert older == dict(query(ledger, "SELECT name, revision - oldest_revision FROM clusters"))

        service.workers = 1
        service.restart()
        busy = ClusterClient(service, "busy")
        eventually(lambda: set(busy.column("requests", "status")) == {"done"}, 60)
        placed = {each["pod"]: each["node"] for each in busy.items("placements")}
        assert placed.keys() == {f"default/{name}" for name in ("big-0", "big-1", "big-2", "small", "last")}
        assert placed["default/last"] == "g9"
        assert busy.post([pod("small")], key="queued").json()["status"] == "done"
        for name in older.keys() - {"bridged", "cleared", "busy"}:
            assert ClusterClient(service, name).send(pod("after", "10m"))["unschedulable"] == []

    reports = audited(**PLUGGED)
    assert {name: each["older_batches"] for name, each in reports.items()} == older
    assert all(reports[name]["batches"] for name in older.keys() - {"bridged", "cleared"})
    # The proposal that version 1 left was bought, and no other was needed.
    assert reports["busy"]["packings"] == 0
    assert "engine version 1 made its proposal" in reports["busy"]["notes"][1]["message"]
