"""Redis that is demoted, and Redis behind TLS and a Sentinel. The fault campaign has the Sentinel promote."""

from contextlib import closing
from types import SimpleNamespace

from billiard import Process
from celery.concurrency.asynpool import AsynPool
from kombu.asynchronous import Hub

from tests.cli.commands import podstow
from tests.replicas import SentinelServer
from tests.servers import eventually
from tests.services import ClusterClient, Service
from tests.worker.helpers import node
from tests.worker.test_redis_tls import PASSWORD, TlsRedisServer
from worker.app import _redis_app
from worker.reconnecting import watch_again
from worker.signals import RedisSignals


class TlsSentinel(SentinelServer):
    def __init__(self, primary):
        super().__init__(
            primary,
            f"sentinel auth-pass main {PASSWORD}",
            "sentinel down-after-milliseconds main 60000",
            "requirepass other;secret",
            *(f"tls-{kind}-file {primary.folder / name}" for kind, name in _FILES),
            "tls-replication yes",
            "tls-auth-clients no",
        )
        self.url = f"rediss://:other%3Bsecret@127.0.0.1:{self.port}?ssl_ca_certs={primary.certificate}"

    def command(self):
        return [*super().command(), "--port", "0", "--tls-port", str(self.port)]


_FILES = (("cert", "cert"), ("key", "key"), ("ca-cert", "cert"))


def test_a_service_behind_tls_and_a_sentinel_outlasts_a_demotion(tmp_path):
    with TlsRedisServer() as server, TlsSentinel(server) as sentinel:
        query = f"master_name=main&sentinel_password=other%3Bsecret&ssl_ca_certs={server.certificate}"
        # The first is no Sentinel at all, and is passed over.
        url = f"sentinels://:{PASSWORD}@127.0.0.1:{server.port},127.0.0.1:{sentinel.port}/3?{query}"
        with Service(tmp_path, redis_url=url) as service:
            cluster = ClusterClient(service, "c")
            cluster.send(node("before"))
            assert podstow("ping", **service.environment).stdout == "Redis and the database answer.\n"
            server.call("REPLICAOF", "127.0.0.1", server.port)
            assert cluster.post([node("meanwhile")]).status_code == 202
            eventually(lambda: service.log().count("trying again each second") >= 2)
            server.call("REPLICAOF", "NO", "ONE")
            cluster.send(node("after"))
            assert cluster.column("requests", "status") == ["done"] * 3
            assert list(server.call("INFO", "keyspace")) == ["db3"]
            assert service.stop() == [0, 0]
            assert PASSWORD not in service.log() and "other;secret" not in service.log()


def test_signals_hang_up_on_a_replica_though_it_would_publish_them(redis_server):
    def others():
        return redis_server.call("INFO", "clients")["connected_clients"] - 1

    with closing(RedisSignals(redis_server.url, 30)) as signals:
        signals.announce(["topic"])
        eventually(lambda: others() == 1)
        redis_server.call("REPLICAOF", "127.0.0.1", redis_server.port)
        signals.announce(["topic"])
        eventually(lambda: others() == 0, 5)


def test_a_dead_process_has_its_message_put_back_though_the_connection_was_lost_meanwhile(redis_server):
    with _redis_app(redis_server.url) as app, app.connection_for_read() as connection:
        app.send_task("podstow.submit", queue="decide")
        message = connection.SimpleQueue(app.amqp.queues["decide"]).get_nowait()
        connection.collect()
    assert redis_server.call("LLEN", "decide") == 0
    message.reject(requeue=True)
    assert redis_server.call("LLEN", "decide") == 1


def test_a_dying_process_can_be_watched_again_after_a_reconnection():
    pool, process = SimpleNamespace(_event_process_exit=print), Process(target=int)
    process.start()
    with closing(Hub()) as hub:
        for _ in range(2):
            AsynPool._track_child_process(pool, process, hub)
            assert process._sentinel_poll in hub.readers
            AsynPool._untrack_child_process(pool, process, hub)
            watch_again([process])
    process.join()
