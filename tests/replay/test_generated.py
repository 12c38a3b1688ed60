"""Whatever the history and wherever it is pruned, it replays, verifies and lists the same."""

import random

import pytest
from sqlalchemy import select

from models.tables import requests
from tasks.maintenance.pruning import prune
from tests import builders
from tests.replay.histories import doomed_request, random_start, random_step


def check_rollback(history):
    history.send(builders.node("n1"), builders.pod("p0", on="n1"))
    manifests, gone = doomed_request()
    request = history.send(manifests, delete=gone)
    with history.database.read() as connection:
        assert connection.scalar(select(requests.c.status).where(requests.c.id == request)) == "failed"
    history.send(builders.pod("after", "0"))
    assert "default/p0" in str(history.present())


def check_history(database, seed, steps):
    chance = random.Random(seed)
    history, workers = random_start(database, f"c{seed}", chance)
    for _ in range(steps):
        random_step(history, workers, chance)
    check_rollback(history)
    history.assert_sound()
    # A state that is loaded afresh decides as the workers' long-lived ones did.
    for batch in chance.sample(range(1, history.revision + 1), steps // 3):
        assert history.replay(batch)["differences"] == []
    for _ in range(2):
        present, before = history.present(), chance.randint(2, history.revision + 1)
        foretold = prune(database, [history.cluster], before, dry_run=True)
        assert prune(database, [history.cluster], before) == foretold | {"dry_run": False}
        assert history.present() == present
        for _ in range(steps // 3):
            random_step(history, workers, chance)
        assert history.assert_sound()["oldest_revision"] == foretold["clusters"][0]["oldest_revision"]


@pytest.mark.parametrize("seed", range(2))
def test_a_generated_history_replays_before_and_after_pruning(database, seed, monkeypatch):
    monkeypatch.setattr("ledger.retention.pruning.ROWS_PER_TRANSACTION", 20)
    check_history(database, 2 * seed + database.is_sqlite, steps=12)
