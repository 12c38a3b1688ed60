"""The harness must catch a broken build, and a database that contradicts what clients were told."""

import itertools
import shutil
from pathlib import Path

import pytest

import ledger
from bench.faults import load
from bench.faults.campaign import Campaign
from bench.faults.kinds import ROUNDS, Kind, Round

NO_REVISION_CHECK = {
    '    clusters.c.revision == bindparam("expected"),\n': "",
    '        batches.c.time == bindparam("follows"),\n': "",
}
# Without these as well, the primary key of `batches` and the check on queued requests still undo the commit.
NO_OTHER_GUARD = {
    "        _advance(connection, cluster_id, plan, follows)\n": (
        "        latest = connection.execute(clusters.select().where(clusters.c.id == cluster_id)).one()\n"
        "        object.__setattr__(plan, 'revision', latest.revision + 1)\n"
        "        _advance(connection, cluster_id, plan, follows)\n"
    ),
    'raise Stale("a request of the batch is no longer queued")': "pass",
}


def breaches(folder, only_round, build=None):
    campaign = Campaign(folder, faults=0, seed=1, stacks=1, rounds=[only_round], build=build)
    campaign.start()
    campaign.join()
    return "\n".join(campaign.breaches)


@pytest.mark.parametrize(
    ("edits", "signs"),
    [
        pytest.param(
            NO_REVISION_CHECK,
            ["commit was not refused as stale: IntegrityError"],
            id="a stale commit gets as far as a primary key",
        ),
        pytest.param(
            NO_REVISION_CHECK | NO_OTHER_GUARD,
            ["commit was not refused as stale: committed", "podstow verify exited 1", "was decided 2 times"],
            id="with no guard behind it a request is decided twice",
        ),
    ],
)
def test_a_build_without_the_revision_check_is_caught(
    tmp_path, monkeypatch, postgres_server, redis_server, edits, signs
):
    copy = shutil.copytree(Path(ledger.__file__).parent, tmp_path / "build" / "ledger")
    source = (copy / "commits.py").read_text()
    for old, new in edits.items():
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    (copy / "commits.py").write_text(source)
    # With empty requests the frozen batch is sure to hold a request, and no row that a unique index refuses.
    monkeypatch.setattr(load, "bodies", lambda _chance: itertools.repeat({"apply": []}))

    [freeze] = [each for each in ROUNDS if each.kinds[0].name == "freeze a worker before a commit"]
    found = breaches(tmp_path, freeze, copy.parent)
    assert all(sign in found for sign in signs), found


def test_an_accepted_request_that_is_lost_or_failed_is_a_breach(tmp_path):
    def tamper(scene):
        for change in ("id = 'another' WHERE sequence = 1", "status = 'failed' WHERE sequence = 2"):
            scene.rig.query(f"UPDATE requests SET {change} RETURNING id")
        return 0.0

    found = breaches(tmp_path, Round((Kind("tamper", tamper),), 1, ("embedded",)))
    assert "was accepted under key cluster-0/0, and is not stored" in found
    assert "request another is stored under key cluster-0/0, and no client was told so" in found
    assert " is failed" in found
