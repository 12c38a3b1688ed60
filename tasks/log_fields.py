"""The ids that a log line about a cluster's work carries."""

from ledger.store.history import Head


def about(head: Head, **more: object) -> dict[str, object]:
    """For a log call's `extra`."""
    return {"cluster": head.name, "revision": head.version.revision, **more}
