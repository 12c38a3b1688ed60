import pytest

from ledger.db.database import Database
from models.errors import InputError
from worker.app import connect
from worker.processes import run_workers
from worker.settings import Settings, load_settings


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PODSTOW_DATABASE_URL", "hunter2"),
        ("PODSTOW_DATABASE_URL", "mysql://u:hunter2@localhost/db"),
        ("PODSTOW_DATABASE_URL", "postgresql://u:hunter2@localhost:port/db"),
        ("PODSTOW_DATABASE_URL", "postgresql://u:p@hunter2@localhost/db"),
        ("PODSTOW_DATABASE_URL", "sqlite://"),
        ("PODSTOW_DATABASE_URL", "sqlite://podstow.db"),
        ("PODSTOW_CACHE_MIB", "-1"),
        ("PODSTOW_CACHE_MIB", "1Gi"),
        ("PODSTOW_REDIS_URL", "localhost:6379"),
        ("PODSTOW_REDIS_URL", "amqp://u:hunter2@localhost"),
        ("PODSTOW_REDIS_URL", "redis://:hunter2@localhost:port"),
        ("PODSTOW_REDIS_URL", "redis://:hunter2@localhost/zero"),
    ],
)
def test_a_bad_setting_is_named_and_its_password_is_not(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name) as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)


def test_an_empty_setting_is_an_unset_one(monkeypatch):
    for name in ("DATABASE_URL", "REDIS_URL", "CONFIG"):
        monkeypatch.setenv(f"PODSTOW_{name}", "")
    assert load_settings().model_dump() == {
        "database_url": "sqlite:///podstow.db",
        "redis_url": None,
        "config": None,
        "cache_mib": 512,
        "log_format": "auto",
        "log_level": "info",
    }


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg"])
def test_every_spelling_of_postgresql_connects(postgres_url, scheme):
    with Database(postgres_url.replace("postgresql", scheme, 1)).read() as connection:
        assert "PostgreSQL" in connection.exec_driver_sql("SELECT version()").scalar()


def test_workers_need_redis(tmp_path):
    with pytest.raises(InputError, match="PODSTOW_REDIS_URL"):
        run_workers(Settings(database_url=f"sqlite:///{tmp_path}/db"), ["decide"], 1, None)


def test_redis_mode_does_not_start_on_an_unmigrated_database(database_url, redis_url):
    settings = Settings(database_url=database_url, redis_url=redis_url)
    with pytest.raises(InputError, match="podstow migrate"), connect(settings):
        pass
