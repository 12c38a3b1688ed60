from podstow.cli.exits import Failure
from podstow.cli.output.streams import write


def ping() -> None:
    """Check that Redis and the migrated database answer, as a probe for a worker."""
    from kombu.exceptions import OperationalError
    from redis import RedisError

    from worker.app import redis_runtime
    from worker.settings import load_settings

    with redis_runtime(load_settings(), listening=False) as (app, _), app.connection_for_write() as broker:
        try:
            broker.ensure_connection(max_retries=0)
        except (OperationalError, RedisError) as error:
            raise Failure(f"PODSTOW_REDIS_URL: cannot use Redis: {error}") from None
    write("Redis and the database answer.\n")
