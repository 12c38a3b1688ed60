"""Who we are to the API server. The server and the user are those of the start; only secrets are renewed."""

import asyncio
import logging
import os
import ssl
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bridge.kube.kubeconfig import KubeContext, Login, Server, read_context, read_service_account
from models.errors import InputError, Problem

log = logging.getLogger("podstow.bridge")

_KEEP_SECONDS = 60
REST_SECONDS = 1  # many requests are refused together, and one new token serves them all


class Credentials:
    """Reads its source again now and then, since tokens and certificates expire."""

    def __init__(self, source: str, first: KubeContext, read_again: Callable[[], KubeContext]) -> None:
        self.source = source
        self.server = first.server
        self.headers: dict[str, str] = {}
        self.tls = _tls(first.server)
        self.impersonation = first.impersonation()
        self._user_name = first.user_name
        self._read_again = read_again
        self._read_at = 0.0
        self._renewal: asyncio.Task[None] | None = None

    @classmethod
    async def find(cls, kubeconfig: Path | None, context: str | None) -> "Credentials":
        """The named file, else KUBECONFIG, the pod's account or ~/.kube/config. Raises InputError."""
        listed = os.environ.get("KUBECONFIG", "")
        in_pod = not (kubeconfig or listed or context) and os.environ.get("KUBERNETES_SERVICE_HOST")
        source = "the pod's service account" if in_pod else str(kubeconfig or listed or "~/.kube/config")
        try:
            first = read_service_account() if in_pod else read_context(source, context)
            read_again = read_service_account if in_pod else partial(read_context, source, first.name)
            credentials = cls(source, first, read_again)
            credentials._adopt(await first.login())
        except Exception as error:
            raise InputError([Problem(source, message=_cause(error))]) from None
        return credentials

    async def refresh(self, *, was_refused: bool = False) -> None:
        older_than = REST_SECONDS if was_refused else _KEEP_SECONDS
        if time.monotonic() - self._read_at < older_than:
            return
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        elif not was_refused:
            return  # a slow plugin must not hold up every request, least of all the Lease's
        await asyncio.shield(self._renewal)

    async def _renew(self) -> None:
        try:
            now = self._read_again()
            is_same_user = (now.user_name, now.impersonation()) == (self._user_name, self.impersonation)
            if not (is_same_user and now.server.is_same(self.server)):
                raise ValueError("the context now has another server or user; restart to follow it")
            self._adopt(await now.login())
        except Exception as error:
            self._read_at = time.monotonic()
            log.warning("The credentials are not renewed from %s: %s", self.source, _cause(error))

    def _adopt(self, login: Login) -> None:
        if login.certificate:
            with tempfile.NamedTemporaryFile(buffering=0) as file:  # ssl reads keys only from files
                file.write(login.certificate)
                self.tls.load_cert_chain(file.name)
        self.headers = {"Authorization": login.authorization} if login.authorization else {}
        self._read_at = time.monotonic()


def _tls(server: Server) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=b"".join(server.authorities) or None)
    # Python 3.13 asks for certificate extensions that many clusters' authorities lack, and kubectl does not.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not server.is_verified:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _cause(error: Exception) -> str:
    """A library's message may quote the file, which holds secrets."""
    if isinstance(error, TypeError | AttributeError | LookupError | AssertionError):
        return "is not a kubeconfig: it needs clusters, contexts and users"
    return str(error).partition("{")[0].rstrip("/ ")
