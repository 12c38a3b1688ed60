"""Who is calling, and what they may do. It runs before routing, so a new route is closed until named here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.keyring import Keyring
from api.locality import why_not_local
from api.replies import http_error, unavailable
from ledger.db.database import UNAVAILABLE
from ledger.store.tokens import Token, digest_of
from models.claimants import Claimant

PROBES = frozenset({"/healthz", "/readyz"})
# They hold no data, and a browser cannot send a token for the page on which one is typed in.
_MANUAL = frozenset({"/docs", "/openapi.json"})
_PAGE_FILE = re.compile(r"/|/web(/[a-z-]{1,40}){1,2}\.(js|css|svg)")
_OF_ONE_CLUSTER = re.compile(r"/v1/clusters/([^/]+)")
# These span clusters, and each leaves out what `visible_clusters` does not name.
_FILTERED = re.compile(r"/v1/clusters/?|/v1/requests/[^/]+|/v1/status|/v1/cost|/metrics")
# All that a claim token may call. Each of these routes leaves out what is not the token's own.
_FOR_CLAIMS = re.compile(
    r"POST /v1/clusters/[^/]+/requests|GET /v1/requests/[^/]+"
    r"|GET /v1/clusters/[^/]+/(allocations|sandboxes|sandboxes/[^/]+/[^/]+)"
)
_READING = ("GET", "HEAD")
_CALLER = "podstow.caller"


@dataclass(frozen=True, slots=True)
class _Caller:
    token: Token | None  # None: a local program, while no token exists


def visible_clusters(request: Request) -> frozenset[str] | None:
    """The clusters that the caller may know of, or None for all."""
    token = request.scope[_CALLER].token
    return token.clusters if token else None


def claimant_of(request: Request) -> Claimant | None:
    token: Token | None = request.scope[_CALLER].token
    return token.claimant if token else None


def owner_of(request: Request) -> str | None:
    """The claim token whose sandboxes and requests are all that the caller may know of, if it is one."""
    claimant = claimant_of(request)
    return claimant.name if claimant else None


def submitter_of(request: Request) -> str:
    """Raises if the token was revoked while the body arrived, which can take any time."""
    token = request.scope[_CALLER].token
    _check_not_revoked(request.app.state.keyring, token)
    return f"token:{token.name}" if token else "loopback"


def token_name(request: Request) -> str | None:
    token = request.scope[_CALLER].token
    return token.name if token else None


def is_revoked(keyring: Keyring, scope: Mapping[str, Any] | None) -> bool:
    """Whether a call was let in with a token that has since been revoked."""
    caller = scope.get(_CALLER) if scope else None
    return bool(caller and caller.token and _has_lapsed(keyring, caller.token))


def require_write_access(request: Request, what_needs: str) -> None:
    token = request.scope[_CALLER].token
    if token and token.access != "write":
        raise HTTPException(403, f"The token {token.name} may only read. {what_needs} one with write access.")


def is_page_file(path: str) -> bool:
    """These are served to anyone: they hold no data, and the page shows why it was refused any."""
    return _PAGE_FILE.fullmatch(path) is not None


def from_within(app: ASGIApp) -> ASGIApp:
    """The application as the process itself calls it, with no token."""

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, _CALLER: _Caller(None)}, receive, send)

    return call


class Guard:
    def __init__(self, app: ASGIApp, keyring: Keyring) -> None:
        self._app = app
        self._keyring = keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_open(scope["path"]) or _CALLER in scope:
            await self._app(scope, receive, send)
            return
        try:
            token = await self._admit(scope)
        except HTTPException as error:
            refusal = await http_error(Request(scope), error)
        except UNAVAILABLE as error:
            refusal = await unavailable(Request(scope), error)
        else:
            if token and scope["method"] in _READING:
                send = self._unless_revoked(token, scope, receive, send)
            await self._app(scope, receive, send)
            return
        await refusal(scope, receive, send)

    async def _admit(self, scope: Scope) -> Token | None:
        await self._keyring.catch_up()
        if self._keyring.by_digest and scope["path"] in _MANUAL:
            return None
        headers = Headers(scope=scope)
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        token = None
        if scheme.lower() == "bearer":
            token = await self._find(secret.strip(), scope["method"])
            _authorize(token, scope["method"], scope["path"])
        elif self._keyring.by_digest:
            raise _unauthorized(f"This service needs a token. {_how_to_make(scope['method'])}")
        elif cause := why_not_local((scope.get("client") or [""])[0], headers):
            detail = f"Until a token is made, Podstow serves only programs on its own machine, and {cause}."
            raise HTTPException(403, f"{detail} {_how_to_make(scope['method'])}")
        scope[_CALLER] = _Caller(token)
        return token

    async def _find(self, secret: str, method: str) -> Token:
        digest = digest_of(secret)
        if digest not in self._keyring.by_digest:
            await self._keyring.catch_up(0)  # it may have been made a moment ago
        token = self._keyring.by_digest.get(digest)
        if token is None:
            raise _unauthorized(f"This service does not know the token. {_how_to_make(method)}")
        _check_not_revoked(self._keyring, token)
        return token

    def _unless_revoked(self, token: Token, scope: Scope, receive: Receive, send: Send) -> Send:
        """A read with `wait` may be answered an hour after it was let in."""
        withheld = False

        async def checked(message: Message) -> None:
            nonlocal withheld
            if message["type"] == "http.response.start":
                try:
                    _check_not_revoked(self._keyring, token)
                except HTTPException as error:
                    withheld = True
                    refusal = await http_error(Request(scope), error)
                    await refusal(scope, receive, send)
            if not withheld:
                await send(message)

        return checked


def _how_to_make(method: str) -> str:
    """It asks for no more access than the call needs."""
    access = "read" if method in _READING else "write"
    return (
        f"Make one where the service runs, with `podstow token create NAME --access {access} "
        "--cluster CLUSTER`, and send it as `Authorization: Bearer TOKEN`."
    )


def _is_open(path: str) -> bool:
    return path in PROBES or is_page_file(path)


def _authorize(token: Token, method: str, path: str) -> None:
    """It reads no cluster, so the answer cannot tell whether one exists."""
    if token.clusters is not None:
        if named := _OF_ONE_CLUSTER.match(path):
            allowed = named[1] in token.clusters
        else:
            allowed = method in _READING and _FILTERED.fullmatch(path) is not None
        if not allowed:
            names = ", ".join(sorted(token.clusters))
            raise HTTPException(403, f"The token {token.name} is only for these clusters: {names}.")
    if token.access == "claim":
        if not _FOR_CLAIMS.fullmatch(f"{method} {path}"):
            raise HTTPException(403, f"The token {token.name} may only claim sandboxes, and read its own.")
    elif method not in _READING and token.access != "write":
        raise HTTPException(403, f"The token {token.name} may only read. This needs one with write access.")


def _check_not_revoked(keyring: Keyring, token: Token | None) -> None:
    if token and _has_lapsed(keyring, token):
        raise _unauthorized(f"The token {token.name} was revoked.")


def _has_lapsed(keyring: Keyring, token: Token) -> bool:
    latest = keyring.by_digest.get(token.digest)
    return latest is None or latest.revoked_at is not None


def _unauthorized(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": 'Bearer realm="podstow"'})
