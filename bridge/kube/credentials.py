"""Where the API server is and who we are to it, from a kubeconfig or from the pod that we run in."""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import load_incluster_config, load_kube_config

from models.errors import InputError, Problem

log = logging.getLogger("podstow.bridge")

_KEEP_SECONDS = 60
REST_SECONDS = 1  # many requests are refused together, and one new token serves them all
_Load = Callable[[Configuration], Awaitable[object]]


class Credentials:
    """Reads its source again now and then, since tokens and certificates expire."""

    def __init__(self, source: str, load: _Load) -> None:
        self.source = source
        self.configuration = Configuration()
        self.headers: dict[str, str] = {}
        self.tls: ssl.SSLContext
        self._load = load
        self._read_at = 0.0
        self._lock = asyncio.Lock()

    @classmethod
    async def find(cls, kubeconfig: Path | None, context: str | None) -> "Credentials":
        """The named file, else KUBECONFIG, the pod's account or ~/.kube/config. Raises InputError."""
        listed = os.environ.get("KUBECONFIG", "")
        if not (kubeconfig or listed or context) and os.environ.get("KUBERNETES_SERVICE_HOST"):
            credentials = cls("the pod's service account", _load_in_cluster)
        else:
            source = str(kubeconfig or listed or "~/.kube/config")
            credentials = cls(source, partial(_load_file, source, context))
        try:
            await credentials._load(credentials.configuration)
            credentials.tls = _tls(credentials.configuration)
            credentials._adopt()
        except Exception as error:  # the library checks no shapes, so a bad file can raise anything
            raise InputError([Problem(credentials.source, message=_cause(error))]) from None
        return credentials

    async def refresh(self, *, was_refused: bool = False) -> None:
        older_than = REST_SECONDS if was_refused else _KEEP_SECONDS
        if time.monotonic() - self._read_at < older_than:
            return
        async with self._lock:
            if time.monotonic() - self._read_at < older_than:
                return
            try:
                await self._load(self.configuration)
                self._adopt()
            except Exception as error:
                self._read_at = time.monotonic()
                log.warning("%s could not be read again: %s", self.source, _cause(error))

    def _adopt(self) -> None:
        configuration = self.configuration
        if configuration.cert_file:
            self.tls.load_cert_chain(configuration.cert_file, configuration.key_file)
        token = configuration.api_key.get("BearerToken")
        self.headers = {"Authorization": token.strip()} if token else {}
        self._read_at = time.monotonic()


async def _load_in_cluster(configuration: Configuration) -> None:
    load_incluster_config(configuration, try_refresh_token=False)


async def _load_file(source: str, context: str | None, configuration: Configuration) -> None:
    if not any(Path(each).expanduser().exists() for each in source.split(os.pathsep) if each):
        raise FileNotFoundError("there is no such file; name a kubeconfig with --kubeconfig")
    loader = await load_kube_config(source, context, configuration, persist_config=False)
    if not getattr(loader, "host", "").startswith(("https://", "http://")):
        raise ValueError("the cluster's server must be a URL that starts with https://")


def _tls(configuration: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python 3.13 asks for certificate extensions that many clusters' authorities lack, and kubectl does not.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _cause(error: Exception) -> str:
    """The library's and the parser's messages may quote the file, which holds secrets."""
    if isinstance(error, yaml.YAMLError | UnicodeError):
        mark = getattr(error, "problem_mark", None)
        return "is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")
    if isinstance(error, TypeError | AttributeError | LookupError | AssertionError):
        return "is not a kubeconfig: it needs clusters, contexts and users"
    return str(error).partition("{")[0].removeprefix("Invalid kube-config file. ").rstrip("/ ")
