"""The version of what is stored, by which a process leaves alone what a later release wrote.

Whoever stores a request, a proposal or a batch first raises the cluster's `format` to its own. Decoding
cannot take the stamp's place: msgspec drops a field that it does not know, and with it a rule.
"""

# Raise it in each release that can store a kind, a field or a value that the last one would not understand.
FORMAT_VERSION = 2


class TooNew(Exception):
    """A later release has written to the cluster."""


def require_known(cluster: str, stored_format: int) -> None:
    if stored_format > FORMAT_VERSION:
        raise TooNew(
            f"Cluster {cluster} is in format {stored_format}, from a later release of Podstow, "
            f"and this process reads formats up to {FORMAT_VERSION}."
        )
