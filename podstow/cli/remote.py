"""What the commands that talk to a service share."""

from collections.abc import Iterator
from contextlib import contextmanager

from models.errors import InputError, Problem
from models.results import Result
from podstow.cli.exits import BAD_INPUT, Failure
from podstow.cli.output.progress import Progress
from podstow.cli.output.streams import note
from podstow.client import Client, Refused, RequestFailed, Unavailable, WaitTimeout


@contextmanager
def connect(cluster: str = "default", url: str | None = None) -> Iterator[Client]:
    """A client whose errors end the command with a message and the right exit code."""
    try:
        with Client(url, cluster=cluster) as client:
            yield client
    except Refused as error:
        if error.problems:
            raise InputError(
                Problem(each["source"], each["object"], each["field"], each["message"])
                for each in error.problems
            ) from None
        raise Failure(str(error), BAD_INPUT) from None
    except Unavailable as error:
        advice = "Start it with `podstow serve`, or point PODSTOW_URL or --url at one that is running."
        if error.is_running:
            advice = "The service is running. Try again, and see its log if this lasts."
        if key := error.idempotency_key:
            advice = f"The request may have been stored. It is safe to repeat with --idempotency-key {key}"
        raise Failure(f"{error}\n{advice}") from None
    except WaitTimeout as error:
        raise Failure(f"{error} {later(error.request_id)}") from None
    except RequestFailed as error:
        raise Failure(str(error)) from None


def wait_for(client: Client, request_id: str, timeout: float | None, progress: Progress) -> Result:
    progress.stage(f"Waiting for request {request_id}")
    return client.wait(request_id, timeout=timeout, on_notice=note)


def later(request_id: str) -> str:
    return f"See its result with: podstow wait {request_id}"
