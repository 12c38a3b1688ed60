"""Reading PODSTOW_DATABASE_URL."""

import re

from sqlalchemy import URL, exc, make_url

_DRIVERS = {
    "sqlite": "sqlite",
    "sqlite+pysqlite": "sqlite",
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "postgresql+psycopg": "postgresql+psycopg",
    "postgresql+psycopg2": "postgresql+psycopg",
}
_HOST_LIST = re.compile(
    r"(?P<head>postgres[^:]*://(?:[^:/]*(?::[^@]*)?@)?)(?P<hosts>[^/?@]*,[^/?@]*)(?=[/?]|$)"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<name>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")


def parse_url(text: str) -> URL:
    """Raises ValueError, whose message never repeats the URL, since that may hold a password."""
    text, hosts = _without_host_list(text)
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise ValueError("expected a URL such as postgresql://user@host/name or sqlite:///file.db") from None
    driver = _DRIVERS.get(url.drivername.lower())
    if driver is None:
        raise ValueError("must begin with postgresql:// or sqlite://")
    if driver == "sqlite" and (url.database in (None, "", ":memory:") or url.host or url.username):
        raise ValueError("must name a file, as in sqlite:///podstow.db")
    if "@" in (url.host or ""):
        raise ValueError('an "@" in the password must be written as %40')
    url = url.set(drivername=driver).update_query_dict(hosts)
    return url if driver == "sqlite" else _seeking_the_primary(url)


def _without_host_list(text: str) -> tuple[str, dict[str, str]]:
    """SQLAlchemy reads libpq's `host:port,host:port` only as parameters."""
    if not (found := _HOST_LIST.match(text)):
        return text, {}
    names, ports = [], []
    for each in found["hosts"].split(","):
        if not (host := _HOST.fullmatch(each)):
            raise ValueError("expected a list of hosts such as postgresql://user@one:5432,two:5432/name")
        names.append(host["ipv6"] or host["name"])
        ports.append(host["port"] or "5432")
    return found["head"] + text[found.end() :], {"host": ",".join(names), "port": ",".join(ports)}


def _seeking_the_primary(url: URL) -> URL:
    """Of several hosts libpq takes the first that answers, even if that is a standby."""
    hosts, ports = (",".join(url.normalized_query.get(key, ())).split(",") for key in ("host", "port"))
    if len(hosts) == 1:
        return url
    if ports != [""]:
        if len(ports) not in (1, len(hosts)) or not all(port.isdecimal() for port in ports if port):
            raise ValueError("`port` must hold one number, or one for each host")
        ports *= len(hosts) // len(ports)
        url = url.update_query_dict({"host": ",".join(hosts), "port": ",".join(ports)})
    # A host that is gone costs each new connection this wait, and 2 s is the least that libpq takes.
    return url.set(query={"target_session_attrs": "read-write", "connect_timeout": "2", **url.query})
