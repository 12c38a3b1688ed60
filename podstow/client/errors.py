from collections.abc import Mapping, Sequence

from podstow.client.replies import ProblemItem


class PodstowError(Exception):
    """The base of every error that the client raises."""


class Refused(PodstowError):
    """The call is wrong as it stands, and nothing was stored. `status` is None if it was never sent."""

    def __init__(self, message: str, status: int | None = None, problems: Sequence[ProblemItem] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.problems = list(problems)


class Unavailable(PodstowError):
    """No usable answer came. A submission may have been stored: send it again with `idempotency_key`."""

    def __init__(self, message: str, idempotency_key: str | None = None, is_running: bool = False) -> None:
        super().__init__(message)
        self.idempotency_key = idempotency_key
        self.is_running = is_running  # the service itself said that it cannot serve now


class RequestFailed(PodstowError):
    """The request ended `failed` and applied nothing. A dry run has no `request_id`."""

    def __init__(self, message: str, request_id: str | None = None) -> None:
        super().__init__(message)
        self.request_id = request_id


class WaitTimeout(PodstowError):
    """The wait is over, but the request is stored and will still be decided."""

    def __init__(self, message: str, request_id: str = "") -> None:
        super().__init__(message)
        self.request_id = request_id


class SandboxTimeout(WaitTimeout):
    """A sandbox was not whole in time. The message says why it waited, and `reasons` names the causes."""

    def __init__(self, message: str, request_id: str = "", reasons: Mapping[str, int] | None = None) -> None:
        super().__init__(message, request_id)
        self.reasons = dict(reasons or {})


class SandboxLost(PodstowError):
    """The sandbox has expired, or someone else has deleted or replaced it."""
