"""Both of a process's connections to a real Redis over TLS: Celery's, and that of the signals."""

from contextlib import closing

import pytest
import redis
from kombu.exceptions import OperationalError

from tests.certificates import self_signed
from tests.servers import RedisServer
from worker.app import _redis_app
from worker.signals import RedisSignals

PASSWORD = "my_ssl_secret"


class TlsRedisServer(RedisServer):
    def __init__(self):
        super().__init__()
        self.certificate = self_signed(self.folder)[0]
        self.address = f"rediss://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.url = f"{self.address}?ssl_ca_certs={self.certificate}"

    def command(self):
        tls = f"--tls-port {self.port} --tls-cert-file cert --tls-key-file key --tls-auth-clients no"
        return [*super().command(), "--port", "0", *tls.split(), "--requirepass", PASSWORD]


@pytest.fixture(scope="module")
def server():
    with TlsRedisServer() as server:
        yield server


def reach_as_celery(url):
    with _redis_app(url) as app, app.connection_for_write() as connection:
        connection.transport_options |= {"socket_timeout": 30, "socket_connect_timeout": 30}
        return connection.default_channel.client.ping()


def reach_as_signals(url):
    with closing(RedisSignals(url, 30)) as signals:
        return signals._publisher.ping() and signals._subscriber.ping()


both = pytest.mark.parametrize("reach", [reach_as_celery, reach_as_signals])


@both
@pytest.mark.parametrize("query", ["", "?ssl_cert_reqs=", "?ssl_ciphers=HIGH", "?ssl_check_hostname=false"])
def test_an_unknown_certificate_is_refused_whatever_else_the_url_holds(server, reach, query):
    with pytest.raises((OperationalError, redis.ConnectionError), match="CERTIFICATE_VERIFY_FAILED"):
        reach(server.address + query)


@both
def test_naming_the_authority_keeps_the_check_of_the_host(server, reach):
    assert reach(server.url)
    with pytest.raises((OperationalError, redis.ConnectionError), match="Hostname mismatch"):
        reach(server.url.replace("127.0.0.1", "localhost"))


@both
def test_the_query_may_turn_the_check_off(server, reach):
    assert reach(f"{server.address}?ssl_cert_reqs=none")
