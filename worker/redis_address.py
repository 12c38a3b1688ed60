"""Reading PODSTOW_REDIS_URL, which names either a server or the Sentinels that know the primary."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode, urlsplit

_SENTINEL_SCHEMES = {"sentinel": "redis", "sentinels": "rediss"}
_SENTINEL_PORT = 26379
_EXPECTED = "expected a URL such as redis://host:6379/0, or rediss:// for TLS"
_EXPECTED_OF_SENTINEL = (
    "expected a URL such as sentinel://one:26379,two:26379/0?master_name=mymaster, or sentinels:// for TLS"
)


@dataclass(frozen=True, slots=True)
class RedisAddress:
    url: str = field(repr=False)  # with Sentinels, its host and port only stand in for the primary's
    sentinels: tuple[tuple[str, int], ...] = ()
    master_name: str = ""
    sentinel_username: str | None = None
    sentinel_password: str | None = field(default=None, repr=False)

    @property
    def uses_tls(self) -> bool:
        return self.url.startswith("rediss://")


def parse_redis_url(text: str) -> RedisAddress:
    """Raises ValueError, whose message never repeats the URL, since that may hold a password."""
    scheme = text.partition("://")[0]
    try:
        if scheme in _SENTINEL_SCHEMES:
            return _through_sentinels(scheme, text)
        _check_server(text)
    except ValueError:
        raise ValueError(_EXPECTED_OF_SENTINEL if scheme in _SENTINEL_SCHEMES else _EXPECTED) from None
    return RedisAddress(text)


def _through_sentinels(scheme: str, text: str) -> RedisAddress:
    # Celery's own spelling is a whole URL for each Sentinel, with semicolons between them.
    urls = [urlsplit(f"//{each}") for each in text.removeprefix(f"{scheme}://").split(f";{scheme}://")]
    hosts = [host for url in urls for host in url.netloc.rpartition("@")[2].split(",")]
    logins = {"".join(url.netloc.rpartition("@")[:2]) for url in urls} - {""}
    paths = {url.path for url in urls} - {"", "/"}
    query = {key: value for url in urls for key, value in parse_qsl(url.query)}
    name, username, password = (
        query.pop(key, None) for key in ("master_name", "sentinel_username", "sentinel_password")
    )
    is_known = all(key.startswith("ssl_") and scheme == "sentinels" for key in query)
    if not name or not is_known or len(logins) > 1 or len(paths) > 1:
        raise ValueError
    sentinels = tuple(_check_server(f"redis://{host}") for host in hosts)
    url = f"{_SENTINEL_SCHEMES[scheme]}://{''.join(logins)}{hosts[0]}{''.join(paths)}?{urlencode(query)}"
    _check_server(url)
    addresses = tuple((host, port or _SENTINEL_PORT) for host, port in sentinels)
    return RedisAddress(url.removesuffix("?"), addresses, name, username, password)


def _check_server(text: str) -> tuple[str, int | None]:
    """Gives its host and port."""
    url = urlsplit(text)
    number = url.path.removeprefix("/") or "0"
    is_redis = text.startswith(("redis://", "rediss://")) and number.isascii() and number.isdigit()
    if not is_redis or not url.hostname or url.port == 0:
        raise ValueError
    return url.hostname, url.port
