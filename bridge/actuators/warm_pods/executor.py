"""The client of OpenSandbox's task executor, which listens in a sandbox's pod."""

from http import HTTPStatus
from typing import Self

import aiohttp
import msgspec
from yarl import URL

from bridge.fence import Fence, FencedConnector
from bridge.kube.kinds import Object

PORT = 5758
_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 5
# The executor answers only once a preStart hook has ended. OpenSandbox's controller waits as long.
_PRE_START_SECONDS = 30 * 60
# Whoever uses the pod can answer in the executor's place.
_LONGEST_REPLY_BYTES = 4 << 20
_LONGEST_CAUSE = 500


class NoAnswer(Exception):
    """The call may have taken effect."""


class Refusal(Exception):
    """Something answered, but not with a list of tasks."""


class Exit(msgspec.Struct, rename="camel"):
    exit_code: int = 0


class ProcessStatus(msgspec.Struct):
    running: dict[str, object] | None = None
    terminated: Exit | None = None


class Task(msgspec.Struct, rename="camel"):
    name: str
    process_status: ProcessStatus | None = None


class Executors:
    def __init__(self, fence: Fence) -> None:
        self._fence = fence

    async def __aenter__(self) -> Self:
        # An idle connection to each pod would use up the bridge's file descriptors.
        connector = FencedConnector(self._fence, limit=0, force_close=True)
        self._http = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def tasks(self, ip: str) -> list[Task]:
        return await self._call(ip, "GET", "/getTasks")

    async def start(self, ip: str, name: str, process: Object) -> list[Task]:
        """A task of that name is left as it is, even if it has ended, so a second call does no harm."""
        seconds = _PRE_START_SECONDS if "preStart" in process.get("lifecycle", ()) else _ANSWER_SECONDS
        return await self._call(ip, "POST", "/setTasks", [{"name": name, "process": process}], seconds)

    async def stop(self, ip: str) -> list[Task]:
        """Gives the tasks that have yet to stop."""
        return await self._call(ip, "POST", "/setTasks", [])

    async def _call(
        self, ip: str, method: str, path: str, body: object = None, seconds: float = _ANSWER_SECONDS
    ) -> list[Task]:
        url = URL.build(scheme="http", host=ip, port=PORT, path=path)
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)
        reply = bytearray()
        try:
            async with self._http.request(
                method,
                url,
                json=body,
                timeout=timeout,
                allow_redirects=False,
                skip_auto_headers=["Accept-Encoding"],
            ) as response:
                async for chunk in response.content.iter_any():
                    reply += chunk
                    if len(reply) > _LONGEST_REPLY_BYTES:
                        raise Refusal("its answer is too long")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise NoAnswer(str(error)[:_LONGEST_CAUSE] or "timed out") from None
        if response.status != HTTPStatus.OK:
            text = reply[:_LONGEST_CAUSE].decode(errors="replace").strip()
            raise Refusal(f"it answered {response.status} {text}")
        try:
            return msgspec.json.decode(reply, type=list[Task])
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise Refusal("its answer is not a list of tasks") from None
