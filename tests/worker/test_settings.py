from datetime import UTC, datetime

import pytest
from sqlalchemy import func, select

from ledger.db.database import Database
from ledger.db.urls import parse_url
from models.errors import InputError
from models.tables import heartbeats, leases
from tests.ledger.helpers import query
from tests.servers import eventually
from tests.worker.helpers import finished, node, send
from worker.app import connect
from worker.embedded import embedded
from worker.processes import run_workers
from worker.redis_address import RedisAddress, parse_redis_url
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
        ("PODSTOW_LEASE_SECONDS", "0"),
        ("PODSTOW_LEASE_SECONDS", "8s"),
        ("PODSTOW_LEASE_SECONDS", "3601"),
        ("PODSTOW_REDIS_URL", "localhost:6379"),
        ("PODSTOW_REDIS_URL", "amqp://u:hunter2@localhost"),
        ("PODSTOW_REDIS_URL", "redis://:hunter2@localhost:port"),
        ("PODSTOW_REDIS_URL", "redis://:hunter2@localhost/zero"),
        ("PODSTOW_DATABASE_URL", "postgresql://u:hunter2@one:5432,two:port/db"),
        ("PODSTOW_DATABASE_URL", "postgresql://u:hunter2@one,/db"),
        ("PODSTOW_DATABASE_URL", "postgresql://u:hunter2@/db?host=a,b,c&port=1,2"),
        ("PODSTOW_REDIS_URL", "sentinel://:hunter2@one,two/0"),
        ("PODSTOW_REDIS_URL", "sentinel://:hunter2@one,two:port/0?master_name=m"),
        ("PODSTOW_REDIS_URL", "sentinel://:hunter2@one/0?master_name=m&ssl_ca_certs=file"),
        ("PODSTOW_REDIS_URL", "sentinel://:hunter2@one/0;sentinel://two/1?master_name=m"),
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
        "lease_seconds": 8,
        "max_waits": 5000,
        "stall_seconds": 30,
        "log_format": "auto",
        "log_level": "info",
    }


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg"])
def test_every_spelling_of_postgresql_connects(postgres_url, scheme):
    with Database(postgres_url.replace("postgresql", scheme, 1)).read() as connection:
        assert "PostgreSQL" in connection.exec_driver_sql("SELECT version()").scalar()


def test_leases_and_heartbeats_last_as_long_as_the_setting_says(database, database_url, monkeypatch):
    monkeypatch.setenv("PODSTOW_DATABASE_URL", database_url)
    monkeypatch.setenv("PODSTOW_LEASE_SECONDS", "3000")
    with embedded(load_settings()) as runtime:
        finished(database, send(runtime, node("n")))
        for table in (leases, heartbeats):
            eventually(lambda table=table: query(database, f"SELECT 1 FROM {table.name}"))
            with database.read() as connection:
                end = connection.scalar(select(func.min(table.c.expires_at)))
            assert 2000 < (end - datetime.now(UTC)).total_seconds() <= 3000


def test_workers_need_redis(tmp_path):
    with pytest.raises(InputError, match="PODSTOW_REDIS_URL"):
        run_workers(Settings(database_url=f"sqlite:///{tmp_path}/db"), ["decide"], 1, None)


def test_redis_mode_does_not_start_on_an_unmigrated_database(database_url, redis_url):
    settings = Settings(database_url=database_url, redis_url=redis_url)
    with pytest.raises(InputError, match="podstow migrate"), connect(settings):
        pass


@pytest.mark.parametrize(
    "rest", ["one,[::1]:6432/db", "one:5432,[::1]:6432/db?sslmode=require", "/db?host=one,::1&port=5432,6432"]
)
def test_of_several_hosts_the_primary_is_sought(rest):
    url = parse_url(f"postgresql://u:a,b@{rest}")
    assert (url.password, url.database) == ("a,b", "db")
    wanted = {"host": "one,::1", "port": "5432,6432", "target_session_attrs": "read-write"}
    assert wanted.items() <= url.query.items()


def test_a_url_may_ask_for_a_standby_and_one_host_is_taken_as_it_is():
    assert parse_url("postgresql://a,b/db?target_session_attrs=any").query["target_session_attrs"] == "any"
    assert parse_url("postgresql://u:a,b@one/db").query == {}


@pytest.mark.parametrize("hosts", ["one,two:1/2", "one/2;sentinel://:p%40@two:1/2"], ids=["ours", "Celery's"])
def test_both_spellings_of_sentinels_are_read(hosts):
    expected = RedisAddress("redis://:p%40@one/2", (("one", 26379), ("two", 1)), "m")
    assert parse_redis_url(f"sentinel://:p%40@{hosts}?master_name=m") == expected
