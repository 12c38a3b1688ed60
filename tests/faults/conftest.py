import pytest


@pytest.fixture(autouse=True)
def _short_leases(monkeypatch):
    """The work of a process that was killed or frozen waits for its lease to run out."""
    monkeypatch.setenv("PODSTOW_LEASE_SECONDS", "3")
