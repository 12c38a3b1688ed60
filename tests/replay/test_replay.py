"""A replay passes an honest record, and names each row that was altered by hand."""

import json
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from ledger.audit.paging import open_view
from podstow.cli import app
from scheduler import engine
from scheduler.config import Config
from tasks.config import load_config
from tasks.config import plugins as config_plugins
from tasks.explain import explain
from tasks.replay.replaying import NotKept, replay
from tasks.replay.what_if import what_if
from tests.builders import instance_type, node, pod, pods, settings
from tests.config.extender import keeping
from tests.config.files import plugins, profile
from tests.ledger.helpers import execute, query
from tests.replay.histories import History, small_history
from tests.worker.test_tasks import before_deciding

# For what does not depend on the database.
sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def edit(table, column, old, new, where="TRUE"):
    return (
        f"UPDATE {table} SET {column} = JSON(replace(CAST({column} AS text), '{old}', '{new}')) WHERE {where}"
    )


# Each with a difference that it must cause: its batch, table, object and field.
DAMAGE = [
    ("UPDATE pods SET node = 'b' WHERE name = 'default/q'", (5, "pods", "Pod default/q", "node")),
    ("UPDATE pods SET message = 'x' WHERE name = 'default/q'", (5, "pods", "Pod default/q", "message")),
    ("UPDATE pods SET event_position = 9", (5, "pods", "Pod default/q", "event_position")),
    ("DELETE FROM pods WHERE name = 'default/q'", (5, "pods", "Pod default/q", "")),
    (
        "UPDATE pods SET until_revision = 6 WHERE name = 'default/q'",
        (6, "pods", "Pod default/q", "until_revision"),
    ),
    (
        "UPDATE pods SET until_revision = 9 WHERE name = 'default/q'",
        (6, "pods", "Pod default/q", "until_revision"),
    ),
    ("UPDATE pods SET from_revision = 9 WHERE name = 'default/q'", (6, "pods", "Pod default/q", "")),
    ("UPDATE nodes SET cpu = 1 WHERE name = 'a'", (1, "nodes", "Node a", "cpu")),
    (edit("nodes", "allocatable", "4000", "9000", "name = 'a'"), (1, "nodes", "Node a", "allocatable.cpu")),
    ("UPDATE packings SET price = 7", (3, "packings", None, "price")),
    ("UPDATE sandboxes SET missing = 9 WHERE from_revision = 1", (1, "sandboxes", None, "missing")),
    ("UPDATE pools SET total = 9 WHERE from_revision = 1", (1, "pools", "PoolStatus default/warm", "total")),
    ("UPDATE allocations SET sandbox = 'default/thief'", (1, "allocations", None, "sandbox")),
    (edit("objects", "rest", "2000", "3000", "name = 't'"), (1, "objects", None, "rest.allocatable.cpu")),
    (edit("event_chunks", "events", "4000", "9000", "revision = 1"), (1, "events", "Node a", None)),
    (edit("event_chunks", "events", '"kind"', '"sort"', "revision = 5"), (5, "events", "", "")),
    ("DELETE FROM event_chunks WHERE revision = 5", (5, "events", "Pod default/q", "")),
    ("UPDATE event_chunks SET count = 9 WHERE revision = 5", (5, "event_chunks", "", "count.0")),
    ("UPDATE event_tags SET positions = '9' WHERE revision = 5", (5, "event_tags", "", None)),
    (
        edit("batches", "counters", '"arrivals":', '"arrivals":7', "revision = 2"),
        (2, "batches", "", "counters.arrivals"),
    ),
    (
        edit("batches", "proposal", '"lower_bound":', '"lower_bound":7', "revision = 3"),
        (3, "batches", "", "proposal.lower_bound"),
    ),
    ("DELETE FROM batches WHERE revision = 5", (5, "batches", "", "")),
    ("UPDATE batches SET configuration = 'x' WHERE revision = 5", (5, "configurations", "", "")),
    (edit("requests", "result", "default/q", "default/z"), (5, "requests", None, "result.placements[0].pod")),
    (edit("requests", "changes", "default/q", "default/z"), (5, "pods", "Pod default/z", "")),
    ("UPDATE requests SET status = 'failed' WHERE revision = 2", (3, "requests", None, "status")),
    ("DELETE FROM requests WHERE revision = 5", (5, "requests", "", "")),
    ("UPDATE specs SET cpu = 1 WHERE cpu = 250", (5, "specs", None, "cpu")),
    (edit("specs", "spec", "250", "251"), (5, "specs", None, "spec")),
    ("DELETE FROM specs WHERE cpu = 250", (5, "specs", None, "spec")),
    (edit("profiles", "document", "ImageLocality", "Other"), (1, "profiles", "", "[0].scorers.Other")),
    ("UPDATE tallies SET count = 1 WHERE bucket = 'done'", (6, "tallies", "", "done")),
]


@contextmanager
def damaged(database, sql):
    table = sql.replace("DELETE FROM", "UPDATE").split()[1]
    execute(database, f"CREATE TABLE intact AS SELECT * FROM {table}")
    # PostgreSQL reads json(...) as a cast.
    execute(database, sql)
    yield
    for step in (f"DELETE FROM {table}", f"INSERT INTO {table} SELECT * FROM intact", "DROP TABLE intact"):
        execute(database, step)


def places(report):
    return [(each["batch"], each["table"], each["object"], each["field"]) for each in report["differences"]]


def test_a_row_that_was_altered_in_any_table_is_named(database):
    history = small_history(database)
    assert (history.assert_sound()["packings"], history.revision) == (1, 6)
    for sql, expected in DAMAGE:
        with damaged(database, sql):
            found = places(history.replay())
        assert any(all(e in (None, f) for e, f in zip(expected, each, strict=True)) for each in found), (
            sql,
            found,
        )
    history.assert_sound()


@sqlite_only
def test_one_difference_does_not_spread_to_the_batches_after_it(database):
    history = History(database)
    history.send(node("a", 100), node("b", 100))
    for number in range(8):
        history.send(pod(f"p{number}", "3"))
    for sql, batches in [
        (edit("event_chunks", "events", "100000", "9000", "revision = 1"), {1}),
        (edit("requests", "changes", "100000", "9000"), {1}),
        (edit("nodes", "allocatable", "100000", "9000"), {1}),
        (edit("requests", "changes", "default/p1", "default/z"), {3}),
        (edit("batches", "counters", '"arrivals":', '"arrivals":7', "revision = 2"), {2}),
        ("DELETE FROM batches WHERE revision = 2", {2, 3}),
    ]:
        with damaged(database, sql):
            assert {each[0] for each in places(history.replay())} == batches, sql


@sqlite_only
def test_batches_around_a_request_or_a_packing_that_broke_the_engine_replay(database, monkeypatch):
    history = History(database)
    history.send(node("a"), instance_type("t", 2, "8Gi", 1))
    ids = [history.queue(pod(name, "1500m")) for name in ("p", "poison", "q", "r")]

    def explode(batch):
        if any(request.id == ids[1] for request in batch.requests):
            raise RuntimeError("poison")

    with monkeypatch.context() as patch:
        before_deciding(patch, explode)
        patch.setattr(engine, "propose", lambda *_: 1 / 0)
        history.decide()
        history.propose()
        history.decide()
    assert query(database, "SELECT id FROM requests WHERE status = 'failed'") == [(ids[1],)]
    notes = history.assert_sound()["notes"]
    assert notes == [{"first": 4, "last": 4, "message": "not solved again, since the packer had failed"}]


@sqlite_only
def test_batches_of_another_engine_version_are_counted_and_not_decided_again(database, monkeypatch):
    history = small_history(database)
    execute(database, "UPDATE batches SET engine_version = '0', configuration = 'lost' WHERE revision < 4")
    decided = []
    before_deciding(monkeypatch, decided.append)
    # This version would have placed the pods otherwise.
    execute(database, edit("requests", "changes", "4000", "9000"))
    report = history.replay()
    assert (report["differences"], report["breaches"], report["packings"]) == ([], [], 0)
    assert (report["older_batches"], report["batches"], len(decided)) == (3, 3, 3)
    [note] = report["notes"]
    assert (note["first"], note["last"]) == (1, 3) and "engine version 0" in note["message"]
    with pytest.raises(NotKept, match="batch 7 does not exist; cluster c has batches 1 to 6"):
        history.replay(7)


@sqlite_only
def test_an_older_batch_that_overfilled_a_node_is_a_breach(database, database_url, monkeypatch):
    history = History(database)
    for manifest in (node("a"), pod("p", "2"), pod("q", "1"), pod("r", "1")):
        history.send(manifest)
    execute(database, "UPDATE batches SET engine_version = '0' WHERE revision <> 3")
    monkeypatch.setenv("PODSTOW_DATABASE_URL", database_url)
    shown = CliRunner().invoke(app, ["replay"])
    assert shown.exit_code == 0 and "no breach of the invariants in 3 batches" in shown.stdout

    execute(database, "UPDATE batches SET engine_version = '0'")
    execute(database, edit("event_chunks", "events", "4000", "3500", "revision = 1"))
    report = history.replay()
    assert report["breaches"] == [
        {"batch": 4, "message": "pod default/r overfilled node a: 4000 of 3500 cpu"}
    ]
    assert report["differences"] == []
    shown = CliRunner().invoke(app, ["replay"])
    assert shown.exit_code == 1 and "1 breach of the invariants in 4 batches" in shown.stdout

    execute(database, edit("nodes", "allocatable", "4000", "3500"))
    assert [history.replay(batch)["breach_count"] for batch in (3, 4)] == [0, 1]


def test_each_batch_records_the_profiles_that_decided_it(database, database_url, config_file, monkeypatch):
    def recorded(batch):
        return [(each["name"], each["chosen_by"]) for each in history.replay(batch)["profiles"]]

    history = History(database)
    history.send(node("a"), instance_type("t", 8, "8Gi", 1), pod("p"))
    history.queue(pod("big", 7))
    history.decide()
    history.propose()
    history.send(settings(profile="binpack"))
    tight = profile("tight", score=plugins("*", NodeResourcesFit=7), filter=plugins("NodePorts"))
    History(database, config=load_config(config_file(profiles=[tight]))).send(pod("q", schedulerName="tight"))

    [default] = history.replay(1)["profiles"]
    assert default["scorers"] == {
        "TaintToleration": 3,
        "NodeAffinity": 2,
        "PodTopologySpread": 2,
        "InterPodAffinity": 2,
        "NodeResourcesFit": 1,
        "NodeResourcesBalancedAllocation": 1,
        "ImageLocality": 1,
    }
    assert {"NodePorts", "NodeResourcesFit", "PlacementGroups"} < set(default["filters"])
    assert recorded(3) == [("binpack", "Cluster")]
    assert recorded(4) == [("binpack", "Cluster"), ("tight", "schedulerName")]
    assert query(database, "SELECT count(*) FROM profiles") == [(3,)]
    with database.read() as connection:
        p, q = (explain(open_view(connection, "c"), "pod", name, Config()) for name in "pq")
    own = q["profile"]
    assert (p["profile"], own["scorers"]) == (default, {"NodeResourcesFit": 7})
    assert "NodePorts" not in own["filters"]
    monkeypatch.setenv("PODSTOW_DATABASE_URL", database_url)
    assert "NodeResourcesFit x7" in " ".join(
        CliRunner().invoke(app, ["replay", "--batch", "4"]).stdout.split()
    )


def test_the_configuration_and_replies_of_the_day_are_used_and_no_secret_is_kept(
    database, config_file, server
):
    server.answers["filter"] = keeping(lambda _, name: name != "a")
    fullest = profile(
        args={"NodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated"}}},
        score=plugins("*", NodeResourcesFit=1),
    )
    url = server.url.replace("//", "//me:hunter2@")
    entry = server.entry(urlPrefix=url, tlsConfig={"serverName": "hunter2"})
    history = History(database, config=load_config(config_file(profiles=[fullest], extenders=[entry])))
    history.send([node(name) for name in "abc"], pods("p", 3), instance_type("t", 8, "8Gi", 1))
    history.send(pod("big", 7))
    assert query(database, "SELECT DISTINCT node FROM pods WHERE name LIKE '%/p-_'") == [("b",)]
    History(database).send(pods("later", 2))
    calls = len(server.calls)
    assert history.assert_sound()["packings"] == 1
    assert replay(database, "c", history.config)["differences"] == []
    [(document,)] = query(database, "SELECT CAST(document AS text) FROM configurations")
    assert "MostAllocated" in document and "hunter2" not in document
    with damaged(database, edit("configurations", "document", "MostAllocated", "LeastAllocated")):
        assert places(history.replay()) == [(1, "configurations", "", "")]
    with damaged(
        database, edit("batches", "extender_replies", '"offered":"', '"offered":"x', "revision = 1")
    ):
        assert "NotRecorded" in history.replay()["differences"][0]["replayed"]
    assert what_if(database, "c", 1, Config(), "default", None)["moves"] == []
    assert len(server.calls) == calls


@sqlite_only
def test_an_installed_plugins_args_are_not_recorded_and_come_from_the_present_file(
    database, config_file, monkeypatch
):
    made = []
    monkeypatch.setattr(config_plugins, "check_name", lambda name: None)
    monkeypatch.setattr("tasks.config.profiles.check_name", lambda name: None)
    monkeypatch.setattr(
        config_plugins, "_installed", lambda _, args: made.append(args) or config_plugins.Plugin()
    )
    mine = profile(args={"Mine": {"token": "hunter2"}})
    history = History(database, config=load_config(config_file(profiles=[mine])))
    history.send(node("a"), pod("p"))
    assert "hunter2" not in str(query(database, "SELECT CAST(document AS text) FROM configurations"))
    assert "plugin Mine had other args" in history.replay()["differences"][0]["recorded"]
    later = load_config(config_file(profiles=[mine, profile("other")]))
    made.clear()
    assert (replay(database, "c", later)["differences"], made) == ([], [{"token": "hunter2"}])


@sqlite_only
def test_what_if_sets_another_profile_or_packer_beside_what_happened(database):
    history = History(database)
    kinds = instance_type("small", 2, "8Gi", 1), instance_type("huge", 8, "32Gi", 9)
    history.send(settings(profile="default", packer="classic"), node("a"), node("b"), *kinds, pods("p", 2))
    history.send(pods("q", 7, "2"))
    packed = what_if(database, "c", 1, Config(), "binpack", None)
    assert (packed["recorded"]["nodes_used"], packed["what_if"]["nodes_used"]) == (2, 1)
    assert packed["moves"] == [{"pod": "default/p-1", "recorded": "b", "what_if": "a"}]

    asked, bought = (what_if(database, "c", batch, Config(), None, "cost") for batch in (2, 3))
    assert asked["recorded"]["pods_waiting"] == 5 and bought["packed"] is None
    assert asked["packed"] == bought["recorded"] and bought["recorded"]["hourly_cost"] == 10
    assert asked["what_if"] == bought["what_if"] and bought["what_if"]["bought"] == {"small": 5}
    assert what_if(database, "c", 3, Config(), None, "classic")["moves"] == []
    history.assert_sound()


@sqlite_only
def test_the_commands_print_and_exit_as_documented(database, database_url, monkeypatch):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)))

    small_history(database)
    monkeypatch.setenv("PODSTOW_DATABASE_URL", database_url)
    assert "Nodes used" in run("replay", "--batch", 2, "--profile", "binpack").stdout
    assert json.loads(run("prune", "--before", 4, "-o", "json").stdout)["clusters"][0]["oldest_revision"] == 3
    assert "Would drop" in run("prune", "--before", "2h", "--dry-run").stdout
    assert run("replay", "--batch", 4).exit_code == 0
    execute(database, "UPDATE pods SET node = 'elsewhere' WHERE name = 'default/q'")
    shown = run("replay")
    assert (
        shown.exit_code == 1
        and "c: 1 difference in 3 batches" in shown.stdout
        and '"elsewhere"' in shown.stdout
    )

    History(database, "other").send(node("a"))
    for arguments, message in [
        ("replay --cluster c --batch 4 --profile binpak", "did you mean binpack"),
        ("replay --packer cost", "--batch: is required"),
        ("replay --batch 4", "--cluster: is required"),
        ("replay --cluster d", "no cluster named d"),
        ("prune --before 2026", "--cluster: is required"),
        ("prune --before 2026 --cluster c", "only at revision 6"),
        ("prune --before 1/2/2026", "write the year first"),
    ]:
        failure = run(*arguments.split()).exception
        assert (failure.code, message in str(failure)) == (2, True), arguments
