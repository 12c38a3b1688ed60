"""Markers are planted where secrets live, and then looked for in every table, reply and log."""

import json

import yaml
from celery import Celery
from sqlalchemy import MetaData, make_url, select

from ledger.db.database import Database
from models.manifests import Source, request_body
from tests.api.manifests import pool, sandbox
from tests.builders import manifest, node, pod, workload
from tests.cli.commands import podstow
from tests.servers import RedisServer, eventually
from tests.services import ClusterClient, Service

SECRET, IN_TEMPLATE = "hunter2marker", "templatemarker"
ENV = [{"name": "PASSWORD", "value": SECRET}]


def planted(each):
    spec = each["spec"].get("template", each)["spec"]
    if "containers" in spec and each["kind"] not in ("Pool", "BatchSandbox"):
        spec["containers"][0] |= {"env": ENV, "args": [f"--db=postgresql://app:{SECRET}@db/app"]}
        spec["initContainers"] = [{"name": "first", "env": ENV}]
    each["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(ENV)}
    return each


def bodies():
    """Good ones and bad ones."""
    secret = manifest("v1", "Secret", "s", stringData={"password": SECRET}, data={"key": SECRET})
    env = [{"name": "PASSWORD", "value": IN_TEMPLATE}]
    good = [secret, *map(planted, [node("n"), pod("p"), pod("huge", "99"), workload("Deployment", "d")])]
    good += map(planted, [pool("warm", 1, env=env), sandbox("box", "*", env=env)])
    misplaced = pod("p", more={"env": ENV}, env=ENV, nodeSelector={"env": ENV}, affinity=ENV)
    bad = [
        [secret, planted(pod("p", "lots"))],
        [misplaced],
        [pool("warm", 1, env=[{"name": "A", "value": f"{SECRET}\x00"}])],
        [secret | {"kind": None}],
        [SECRET],
        {"delete": [secret]},
        json.dumps(secret)[:-3],
        f'{{"value": "{SECRET}", "value": "other{SECRET}"}}',
        *(f"env:\n- value: {start}{SECRET}\n" for start in ("*", "!", '"', "@", "a: ", "{{ ", "\x01")),
    ]
    return [good, yaml.safe_dump_all(good)], bad


def tables(url):
    database, found = Database(url), MetaData()
    with database.read_each() as connection:
        found.reflect(connection)
        rows = {name: connection.execute(select(table)).all() for name, table in found.tables.items()}
    database.dispose()
    return {name: repr([tuple(row) for row in each]) for name, each in rows.items()}


def test_no_secret_reaches_a_table_a_reply_or_a_log(tmp_path, postgres_url):
    good, bad = bodies()
    # Neither server asks for a password, so each takes any.
    database_url = make_url(postgres_url).set(password=SECRET).render_as_string(hide_password=False)
    with RedisServer() as redis:
        redis_url = redis.url.replace("//", f"//default:{SECRET}@")
        with Service(tmp_path, database_url, redis_url) as service:
            cluster, replies = ClusterClient(service, "c"), []
            for body in good + bad:
                for options in ({"dry_run": True}, {"wait": 60}):
                    reply = cluster.post_body(body if isinstance(body, str) else json.dumps(body), **options)
                    assert reply.status_code == (200 if body in good else 422), reply.text
                    replies.append(reply.text)
            replies.append(cluster.post_body(good[1], "text/csv").text)

            with Celery(broker=redis.url, set_as_current=False) as producer:
                producer.send_task("podstow.submit", args=[good[0], "c"])
                producer.send_task("podstow.submit", args=["c", good[0], "key", "one too many"])
                producer.send_task("podstow.submit", args=["c", good[0]], serializer="pickle")
                producer.send_task("podstow.sumbit", args=["c", good[0]])
                with producer.producer_or_acquire() as raw:
                    raw.publish(good[0][0], routing_key="celery")
                for body in good + bad:
                    producer.send_task("podstow.submit", args=["c", body])
            expected = ["done"] * 2 * len(good) + ["failed"] * len(bad)
            eventually(lambda: cluster.column("requests", "status") == expected, 90)
            eventually(lambda: service.log().count("A message is discarded") == 3)
            assert "TypeError" in service.log() and "cannot name a cluster" in service.log()
            replies += map(repr, [cluster.everything(), cluster.items("pools"), cluster.items("sandboxes")])

            redis.stop()
            assert cluster.post([node("late")]).status_code == 202
            eventually(lambda: "Redis is unavailable" in service.log())
            replies.append(service.http.get("/readyz").text)
            redis.start()
        log = service.log()

    stored = tables(postgres_url)
    assert [name for name, rows in stored.items() if SECRET in rows] == []
    with_templates = {name for name, rows in stored.items() if IN_TEMPLATE in rows}
    assert with_templates == {"requests", "event_chunks", "objects", "sandboxes"}
    for text in (log, *replies):
        assert SECRET not in text and IN_TEMPLATE not in text


def test_submit_sends_no_secret_but_a_template_s():
    sent = request_body([Source("a.yaml", bodies()[0][1].encode())]).decode()
    assert SECRET not in sent and IN_TEMPLATE in sent


def test_a_url_that_is_refused_is_not_quoted(tmp_path):
    for variable, url in (
        ("PODSTOW_DATABASE_URL", f"postgresql://app:{SECRET}@/app?host={tmp_path}"),
        ("PODSTOW_DATABASE_URL", f"postgresql://app:{SECRET}"),
        ("PODSTOW_REDIS_URL", f"redis://:{SECRET}/x@127.0.0.1"),
    ):
        refused = podstow("serve", "--port", "0", cwd=tmp_path, code=2, **{variable: url})
        assert variable in refused.stderr and SECRET not in refused.stdout + refused.stderr
