"""Writes sqlite.json.xz and postgresql.json.xz: a dump of a ledger, and what version 1 answered about it.

Run it with the Python of a checkout of version 1, commit 6f3bec0, from the root of that checkout.
"""

import json
import lzma
import os
import sqlite3
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(Path.cwd()), str(HERE / "site")]
os.environ |= {"PYTHONPATH": str(HERE / "site"), "PODSTOW_CONFIG": str(HERE / "scheduler.yaml")}

from ledger import statements

# The database's clock is shifted by a table, so that timers run out at once and the history lies in the past.
SHIFT = "(SELECT seconds FROM shift)"
statements._CLOCKS["postgresql"]["now"] += f" + {SHIFT} * interval '1 second'"
statements._CLOCKS["sqlite"]["now"] = rf"strftime('%Y-%m-%d %H\:%M\:%f000', 'now', {SHIFT} || ' seconds')"

from ledger.database import Database
from ledger.schema import migrate
from ledger.tokens import create_token, revoke_token
from tasks.pruning import prune

from models.batches import Changes
from scheduler.engine import ENGINE_VERSION
from tasks import intake
from tasks.config import load_config
from tasks.submit import submit
from tests import builders as b
from tests.ledger.helpers import execute, query, snapshot
from tests.replay.histories import History, small_history
from tests.sandboxes.harness import pool, sandbox, warm_pod
from tests.servers import PostgresServer, RedisServer
from tests.services import Service

START = datetime(2025, 3, 1, tzinfo=UTC)
LISTS = (
    "placements",
    "packings",
    "allocations",
    "sandboxes",
    "pools",
    "pending",
    "nodes",
    "events",
    "requests",
)
KINDS = {"Pod": "pod", "Node": "node", "BatchSandbox": "sandbox"}
WORKLOADS = ("Deployment", "ReplicaSet", "StatefulSet", "Job")


class Cluster(History):
    def queue(self, *manifests, delete=(), key=None):
        changes = b.changes(*manifests, delete=delete, config=self.config)
        options = {"body_digest": intake.body_digest(changes), "submitter": "token:ops"}
        return intake.accept(self.worker, self.cluster, changes, idempotency_key=key, **options).id

    def wait(self, seconds):
        execute(self.database, f"UPDATE shift SET seconds = seconds + {seconds}")
        self.decide()
        while self.head.pack_at:
            self.propose()
            self.decide()

    def records(self, kind):
        return sorted((r for r in snapshot(self.database, self.cluster).records if r.kind == kind), key=repr)

    def planned(self):
        return next(each.name for each in self.records("Node") if each.planned)

    def clear(self):
        changes = Changes(clear=True)
        intake.accept(self.worker, self.cluster, changes, body_digest="clear", idempotency_key=None)
        self.decide()


def own(kind, name, **spec):
    return b.manifest("podstow.io/v1", kind, name, spec=spec)


def market():
    return [
        b.node_pool(zones=["east", "west"], disruption={"consolidateAfter": "10m"}),
        b.instance_type("small", 4, "8Gi", 1, labels={"family": "a"}),
        b.instance_type("medium", 6, "16Gi", 1.5, labels={"family": "b"}),
        b.instance_type("large", 8, "32Gi", 2.5, labels={"family": "b"}),
    ]


def shop(cluster):
    controller = b.workload("ReplicationController", "legacy", "100m", replicas=1) | {"apiVersion": "v1"}
    controller["spec"]["selector"] = {"app": "legacy"}
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
    cluster.send(
        [b.node(f"g{n}", 4, zone="east", labels={"generation": str(n)}) for n in (4, 5, 7)],
        b.manifest("v1", "Namespace", "shop", labels={"team": "shop"}),
        b.manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000),
        b.manifest("v1", "PersistentVolume", "disk", labels={b.ZONE: "east"}, spec=volume),
        b.manifest("v1", "PersistentVolumeClaim", "data", spec={"volumeName": "disk"}),
        b.service("web", app="web"),
        b.daemon_set("logs"),
        controller,
        [b.workload(kind, kind.lower(), "100m", replicas=2) for kind in WORKLOADS],
        key="first",
    )
    data = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster.send(
        b.pods(
            "web",
            3,
            "500m",
            namespace="shop",
            labels={"app": "web", "rank": "3"},
            **b.apart(b.HOST, app="web"),
        ),
        b.pod("db", priorityClassName="high", volumes=data, groups={"group": "db", "max-per-node": 1}),
        b.pod("modern", schedulerName="modern"),
        b.pod("huge", 99, labels={"rank": "9"}),
        b.pod("gated", schedulingGates=[{"name": "example.com/hold"}]),
        b.pod("elsewhere", 99, schedulerName="other"),
    )
    cluster.send(own("BindFailure", "db", reason="the volume is busy"))
    cluster.wait(60)
    cluster.send(b.workload("Deployment", "deployment", "100m", replicas=1), delete=["Node/g4"])
    cluster.send(
        b.settings(profile="classic", schedulerNames=["default-scheduler", "modern"]), b.pod("late", "100m")
    )
    submit(cluster.worker, "invalid", cluster.cluster, "kind: [", "refused")


def fleet(cluster):
    def arrives(name, planned, kind, cpu, **spec):
        labels = {"podstow.io/planned-node": planned, "node.kubernetes.io/instance-type": kind}
        return b.node(name, cpu, "16Gi", zone="east", labels=labels, **spec)

    cluster.send(b.settings(readiness="Reported"), market(), b.pod("first", 3))
    planned = cluster.planned()
    cluster.send(b.pod("beside", "500m", nodeSelector={"family": "a"}), own("Launch", planned, id="order-1"))
    cluster.send(b.daemon_set("logs"))
    cluster.send(arrives("ip-1", planned, "medium", 6, taints=[b.taint("node.kubernetes.io/not-ready")]))
    cluster.send(arrives("ip-1", planned, "medium", 6))
    cluster.send(b.pod("second", 7))
    cluster.send(own("LaunchFailure", cluster.planned(), reason="InsufficientInstanceCapacity"))
    cluster.wait(1000)
    cluster.send(delete=["Pod/first", "Pod/beside", "Pod/second"])
    cluster.wait(700)
    cluster.send(b.settings(), b.pods("steady", 2, 7), b.pod("huge", 99))
    cluster.send(b.pod("doomed", 7))
    cluster.send(own("LaunchFailure", cluster.planned()), delete=["Pod/steady-0", "Pod/steady-1"])


def sandboxes(cluster):
    expiry = cluster_time(cluster, 30)
    cluster.send(b.settings(readiness="Reported"), b.node("n1", 100), [warm_pod(f"w{n}") for n in range(4)])
    cluster.send(
        pool(recycle="Restart", buffer=(0, 9), size=(0, 4)), pool("spare", buffer=(1, 1), image="other:1")
    )
    cluster.send(sandbox("one", 2), sandbox("any", ref="*", template={"spec": b.pod_spec(image="runner:1")}))
    cluster.send(sandbox("one", 2, release=["w0"]), sandbox("brief", expireTime=expiry), sandbox("greedy", 5))
    cluster.send(warm_pod("w0", restarts=1), delete=["Pod/w1"])
    cluster.wait(40)
    cluster.send(delete=["BatchSandbox/any", "Pool/spare"])
    cluster.send(sandbox("choosy", ref="*", template={"spec": b.pod_spec(image="absent:1")}))


def cluster_time(cluster, seconds):
    [(shift,)] = query(cluster.database, "SELECT seconds FROM shift")
    return datetime.fromtimestamp(datetime.now(UTC).timestamp() + shift + seconds, UTC).isoformat()


def bridged(cluster):
    cluster.send(own("Bridge", "default", schedulerNames=["podstow"]), b.node("n1"))
    cluster.send(
        pool("shared", recycle="Noop"), warm_pod("reused", of="shared"), sandbox("brief", ref="shared")
    )
    cluster.send(delete=["BatchSandbox/brief"])
    cluster.send(pool(), warm_pod("used", uid="u"), sandbox("first"))
    cluster.send(b.pod("ours", schedulerName="podstow"), delete=["BatchSandbox/first"])


def cleared(cluster):
    """Clearing is the only way to some kinds' `deleted` events."""
    shop(cluster)
    cluster.send(market(), b.pods("bought", 4, 7), pool(buffer=(1, 1)), sandbox("job"))
    cluster.send(own("LaunchFailure", cluster.planned()), delete=[f"Pod/bought-{n}" for n in range(4)])
    cluster.send(own("Bridge", "default", schedulerNames=["default-scheduler"]))
    cluster.clear()


def busy(cluster):
    """It is left with an open request, a proposal for that, and queued requests."""
    cluster.send(market(), b.node("a"))
    cluster.queue(b.pods("big", 3, 5), key="open")
    cluster.decide()
    cluster.propose()
    cluster.queue(b.pod("small"), key="queued")
    cluster.queue(b.node("g9", 2, labels={"generation": "9"}), b.pod("last", schedulerName="modern"))


def write(url):
    database = Database(url)
    migrate(database)
    execute(database, "CREATE TABLE shift (seconds integer)")
    execute(database, f"INSERT INTO shift VALUES ({int((START - datetime.now(UTC)).total_seconds())})")
    configured = load_config(HERE / "scheduler.yaml")
    for history in (shop, fleet, sandboxes, bridged, cleared, busy):
        history(Cluster(database, history.__name__, configured if history in (shop, cleared, busy) else None))
    small_history(database, "pruned")
    prune(database, ["pruned"], 4)
    execute(database, "DROP TABLE shift")
    tokens = {
        "ops": create_token(database, "ops", "write", None),
        "shop": create_token(database, "shop", "read", ["shop"]),
        "gone": create_token(database, "gone", "read", None),
    }
    revoke_token(database, "gone")
    database.dispose()
    return tokens


def questions(get):
    yield "/v1/clusters"
    for cluster in get("/v1/clusters")["items"]:
        path, before = f"/v1/clusters/{cluster['name']}", cluster["revision"] - 1
        yield from (
            f"{path}/{name}?limit=1000{at}" for name in (*LISTS, "objects") for at in ("", f"&at={before}")
        )
        yield from (f"{path}/overview/{name}" for name in ("nodes", "packings", "waiting", "search?prefix=w"))
        if cluster["name"] != "pruned":
            yield f"{path}/cost?since=2025-03-01&until=2025-03-02&by=namespace"
        yield from (f"/v1/requests/{each['id']}" for each in get(f"{path}/requests?limit=1000")["items"])
        events = get(f"{path}/events?limit=1000")["items"] + get(f"{path}/objects?limit=1000")["items"]
        subjects = {(KINDS[each["kind"]], each["name"]) for each in events if each["kind"] in KINDS}
        if cluster["name"] != "cleared":
            yield from (f"{path}/explain/{kind}?name={name}" for kind, name in sorted(subjects))
    for search in (
        "shop/events?submitter=token:ops&namespace=shop",
        "shop/events?selector=rank>4",
        "shop/events?selector=app!=web,!rank&limit=1000",
        "shop/requests?pod=default/db",
        "fleet/events?instance_type=medium&namespace=default",
        "fleet/events?node=ip-1&type=pod.moved",
        "sandboxes/events?pool=default/warm&submitter=token:ops",
        "sandboxes/events?sandbox=default/one",
        f"shop/events?limit=5&after={get('/v1/clusters/shop/events?limit=5')['next']}",
        "sandboxes/sandboxes/default/one",
        "sandboxes/pools/default/warm",
    ):
        yield f"/v1/clusters/{search}"


def record(name, url, dump):
    tokens = write(url)
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer() as redis,
        Service(Path(folder), url, redis.url, workers=0) as service,
    ):
        service.http.headers["Authorization"] = f"Bearer {tokens['ops']}"

        def get(path):
            return service.http.get(path).raise_for_status().json()

        answers = {path: get(path) for path in questions(get)}
        metrics = service.http.get("/metrics").text
    fixture = {"dump": dump(), "tokens": tokens, "answers": answers, "metrics": metrics}
    (HERE / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(fixture).encode(), preset=9))


assert ENGINE_VERSION == "1", "run this with version 1"
with tempfile.TemporaryDirectory() as scratch, PostgresServer() as postgres:
    file, server = f"{scratch}/podstow.db", postgres.new_database()
    record("sqlite", f"sqlite:///{file}", lambda: "\n".join(sqlite3.connect(file).iterdump()))
    pg_dump = [postgres.programs / "pg_dump", "--inserts", "--no-owner", "--no-toast-compression", server]
    record("postgresql", server, lambda: subprocess.check_output(pg_dump, text=True))
