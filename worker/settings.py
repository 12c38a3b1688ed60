"""The service's settings, read from PODSTOW_* environment variables."""

from pathlib import Path

from pydantic import Field, field_validator

from ledger.db.database import DEFAULT_LEASE_SECONDS, parse_url
from tasks.states import DEFAULT_CACHE_MIB
from worker.environment import LogSettings, read_environment
from worker.redis_address import parse_redis_url

DEFAULT_MAX_WAITS = 5000


class Settings(LogSettings):
    database_url: str = Field(
        default="sqlite:///podstow.db",
        repr=False,
        description="A `postgresql://` URL with libpq's parameters, or an SQLite file on a local disk.",
    )
    redis_url: str | None = Field(
        default=None,
        repr=False,
        description="`redis://host:port/number`, `rediss://` or `sentinel://`. Unset means embedded mode.",
    )
    config: Path | None = Field(default=None, description="The KubeSchedulerConfiguration file.")
    cache_mib: int = Field(
        default=DEFAULT_CACHE_MIB, ge=0, description="The size of each in-memory cache of clusters."
    )
    lease_seconds: int = Field(
        default=DEFAULT_LEASE_SECONDS,
        ge=1,
        le=3600,
        description="How long a lost worker's clusters wait for another worker, from 1 to 3600 seconds.",
    )
    max_waits: int = Field(
        default=DEFAULT_MAX_WAITS,
        ge=1,
        description="How many calls with `wait` an API process holds, if its limit on open files allows.",
    )
    stall_seconds: int = Field(
        default=30,
        ge=1,
        le=3600,
        description="How long the API bears with a client that stops sending or reading, up to 3600 seconds.",
    )

    @field_validator("database_url")
    @classmethod
    def _check_database_url(cls, text: str) -> str:
        parse_url(text)
        return text

    @field_validator("redis_url")
    @classmethod
    def _check_redis_url(cls, text: str | None) -> str | None:
        if text is not None:
            parse_redis_url(text)
        return text


def load_settings() -> Settings:
    """Raises InputError."""
    return read_environment(Settings)
