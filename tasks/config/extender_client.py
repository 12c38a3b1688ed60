"""The HTTP side of an extender. The engine makes the request's body and reads the reply's."""

import asyncio
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx

from models.configuration import Tls, WrittenExtender
from models.manifests.shapes import Invalid
from scheduler.framework.extenders.calls import Extender, Post, Reply

_DEFAULT_TIMEOUT_SECONDS = 5.0
# A reply may be this much longer than twice the request, whose nodes it can hold again.
REPLY_ALLOWANCE_BYTES = 16 * 2**20
# A compressed reply would have no bound on its size.
_HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity"}


def public_url(url: str) -> str:
    """Without its password, since users see it."""
    return str(httpx.URL(url).copy_with(userinfo=b""))


def make_extender(written: WrittenExtender) -> Extender:
    """Raises Invalid."""
    try:
        name = public_url(written.url_prefix)
    except (httpx.InvalidURL, ValueError):
        raise Invalid(("urlPrefix", "is not a valid URL")) from None
    tls = written.tls_config or Tls()
    timeout = written.http_timeout.total_seconds() or _DEFAULT_TIMEOUT_SECONDS
    return Extender(
        name=name,
        connect=_Server(written.url_prefix, timeout, _tls_context(tls), tls.server_name).connect,
        timeout_seconds=timeout,
        filter_verb=written.filter_verb,
        prioritize_verb=written.prioritize_verb,
        weight=written.weight,
        node_cache_capable=written.node_cache_capable,
        ignorable=written.ignorable,
        managed=frozenset(each.name for each in written.managed_resources),
    )


def _tls_context(tls: Tls) -> ssl.SSLContext:
    field = "caData" if tls.ca_data else "caFile"
    try:
        authority = tls.ca_data or (Path(tls.ca_file).read_bytes() if tls.ca_file else None)
        if authority == b"":
            raise ValueError("the file is empty")
        context = ssl.create_default_context(cadata=authority.decode() if authority else None)
        if tls.cert_data or tls.cert_file:
            field = "keyData" if tls.key_data else "keyFile"
            key = tls.key_data or (Path(tls.key_file).read_bytes() if tls.key_file else b"")
            field = "certData" if tls.cert_data else "certFile"
            # The ssl module takes a certificate only from a file.
            with NamedTemporaryFile() as chain:
                chain.write((tls.cert_data or Path(tls.cert_file).read_bytes()) + b"\n" + key)
                chain.flush()
                context.load_cert_chain(chain.name, password="")
    except (OSError, ValueError, TypeError) as error:
        raise Invalid((f"tlsConfig.{field}", f"cannot be loaded: {error}")) from None
    if tls.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


@dataclass(frozen=True, repr=False)
class _Server:
    url: str
    timeout_seconds: float
    tls: ssl.SSLContext
    server_name: str

    @contextmanager
    def connect(self) -> Iterator[Post]:
        """One batch's connection, so none is shared between threads or across a fork.

        httpx times each read alone, and only its async client can be stopped in the middle of a call.
        """
        client = httpx.AsyncClient(verify=self.tls, timeout=None, trust_env=False, follow_redirects=False)
        with closing(asyncio.new_event_loop()) as loop:
            try:
                yield lambda verb, body: loop.run_until_complete(self._post(client, verb, body))
            finally:
                loop.run_until_complete(client.aclose())
                loop.run_until_complete(loop.shutdown_asyncgens())

    async def _post(self, client: httpx.AsyncClient, verb: str, body: bytes) -> Reply:
        started = time.perf_counter()
        try:
            async with asyncio.timeout(self.timeout_seconds):
                reply = await self._exchange(client, verb, body)
        except TimeoutError:
            return Reply(error=f"no reply within {self.timeout_seconds:g}s", seconds=self.timeout_seconds)
        except (httpx.HTTPError, OSError) as error:
            down = isinstance(error, httpx.ConnectError)
            cause = "cannot connect" if down else "the connection broke"
            reply = Reply(error=f"{cause}: {str(error) or type(error).__name__}", down=down)
        return reply._replace(seconds=time.perf_counter() - started)

    async def _exchange(self, client: httpx.AsyncClient, verb: str, body: bytes) -> Reply:
        extensions = {"sni_hostname": self.server_name} if self.server_name else {}
        most = REPLY_ALLOWANCE_BYTES + 2 * len(body)
        url = f"{self.url}/{verb}"
        async with client.stream("POST", url, content=body, headers=_HEADERS, extensions=extensions) as reply:
            if reply.status_code != httpx.codes.OK:
                return Reply(error=f"HTTP status {reply.status_code}")
            data = bytearray()
            async for chunk in reply.aiter_raw():
                data += chunk
                if len(data) > most:
                    return Reply(error="the reply is too large")
            return Reply(bytes(data))
