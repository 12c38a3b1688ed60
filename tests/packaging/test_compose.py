"""compose.yaml, as far as it can be tested without a container engine."""

import json
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from sqlalchemy import make_url

from tests.cli.commands import PODSTOW, environment, podstow, podstow_json, running, serving
from tests.shared import ROOT, missing

PASSWORD = "p@ss/word"


@pytest.fixture(scope="module")
def compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            return [*command, "--env-file", "/dev/null", "config", "--format", "json"]
    return missing("Docker Compose is not installed")


def configured(compose, password):
    settings = environment(POSTGRES_PASSWORD=password)
    return subprocess.run(compose, cwd=ROOT, env=settings, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services(compose):
    done = configured(compose, PASSWORD)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def test_there_is_no_default_password(compose):
    done = configured(compose, "")
    assert done.returncode != 0
    assert "POSTGRES_PASSWORD" in done.stderr


def test_only_the_api_is_published_and_only_on_loopback(services):
    ports = [(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", [])]
    assert ports == [("api", "127.0.0.1")]


def test_each_process_gets_the_address_and_login_of_the_servers(services):
    server = services["postgres"]["environment"]
    for name in ("migrate", "api", "worker"):
        settings = services[name]["environment"]
        database = make_url(settings["PODSTOW_DATABASE_URL"])
        assert (database.host, database.port) == ("postgres", 5432)
        assert (database.username, database.database) == (server["POSTGRES_USER"], server["POSTGRES_DB"])
        assert settings["PGPASSWORD"] == server["POSTGRES_PASSWORD"] == PASSWORD
        assert urlsplit(settings["PODSTOW_REDIS_URL"]).netloc == "redis:6379"


def test_the_image_runs_podstow_as_a_user_other_than_root():
    last_stage = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert int(re.findall(r"^USER (\d+)$", last_stage, re.M)[-1]) > 0
    assert 'ENTRYPOINT ["podstow"]' in last_stage


def test_the_commands_and_health_checks_work_as_local_processes(services, redis_url, postgres_url, tmp_path):
    def options(name):
        settings = dict(services[name]["environment"])
        # The scheme stays as the file spells it; only the place is ours.
        for key, local in (("PODSTOW_DATABASE_URL", postgres_url), ("PODSTOW_REDIS_URL", redis_url)):
            settings[key] = f"{urlsplit(settings[key]).scheme}://{local.partition('://')[2]}"
        return {"cwd": tmp_path, **settings}

    podstow(*services["migrate"]["command"], **options("migrate"))
    step = re.search(r"exec -T api podstow (.*)\)", (ROOT / "docs/deploy.md").read_text())[1]
    token = podstow(*step.split(), **options("api")).stdout.strip()
    serve = [{"0.0.0.0": "127.0.0.1", "8000": "0"}.get(word, word) for word in services["api"]["command"]]
    with (
        running(*services["worker"]["command"], **options("worker")),
        running(*services["worker"]["command"], **options("worker")),
        serving(*serve, **options("api")) as url,
    ):
        result = podstow_json("submit", "examples", "--timeout", "90", PODSTOW_URL=url, PODSTOW_TOKEN=token)
        for name in ("api", "worker"):
            check = [
                word.replace("http://127.0.0.1:8000", url) for word in services[name]["healthcheck"]["test"]
            ]
            assert check[0] == "CMD"
            program = {"python": (sys.executable,), "podstow": PODSTOW}[check[1]]
            podstow(*check[2:], program=program, **options(name))
    assert result == podstow_json("plan", "examples")
