"""The ledger's present records: listed at one revision, then kept current from the event stream."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, KeysView, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, TypeVar, cast, get_args, overload

import msgspec

from bridge.service.client import Refused, Service, Unavailable, pause_seconds
from models.gangs import Gang
from models.records import DaemonSet, Named, Pool, Record, Template, Workload
from models.specs import PodSpec

R = TypeVar("R", bound=Named)

_PAGE_ITEMS = 5000
_ABSENT_POLL_SECONDS = 0.5
_KINDS: dict[str, type[Record]] = {kind.__name__: kind for kind in get_args(Record)}
# The service withholds templates, so the records that must have one get an empty one.
_BLANK_TEMPLATES = {
    name: msgspec.to_builtins(Template(PodSpec(), "", {}) if kind is Pool else PodSpec())
    for name, kind in _KINDS.items()
    if issubclass(kind, Pool | DaemonSet | Workload)
}
_DECODERS = {name: msgspec.json.Decoder(kind | None).decode for name, kind in _KINDS.items()}

logger = logging.getLogger(__name__)


class LedgerEvent(msgspec.Struct, gc=False):
    revision: int
    time: str
    type: str
    kind: str
    name: str
    request: str | None
    detail: dict[str, Any] | None
    object: msgspec.Raw


class _Page(msgspec.Struct):
    revision: int
    time: str | None
    items: list[dict[str, Any]]
    next: str | None


class _OtherHistory(Exception):
    """The ledger is another one, or was restored from a backup."""


Listener = Callable[[LedgerEvent, Any, Any], object]
_decode_events = msgspec.json.Decoder(LedgerEvent).decode_lines


class LedgerView:
    """It moves from one whole revision to another, and callbacks run only once it has."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self.revision = 0
        self.stale = True  # until it is listed, and whenever it may be missing events
        self._records: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        self.held_for: dict[str, str] = {}  # the gang of each pod that may not be bound yet
        self._held_by: dict[str, tuple[str, ...]] = {}
        self._on_change: defaultdict[str, list[Callable[[str], object]]] = defaultdict(list)
        self._on_event: defaultdict[str, list[Listener]] = defaultdict(list)
        self._on_relist: list[Callable[[], object]] = []
        self._on_stale: list[Callable[[], object]] = []
        # The last revision whose time we know. The two together tell this history from any other.
        self._anchor: tuple[int, str | None] | None = None
        self._lists = 0
        self._failures = 0
        self._moved = asyncio.Event()
        self._awaited = asyncio.Event()

    @overload
    def get(self, kind: type[R], name: str) -> R | None: ...
    @overload
    def get(self, kind: str, name: str) -> Any: ...
    def get(self, kind: str | type[R], name: str) -> Any:
        """The record, or None. Its template is blank: `Service.template` has the real one."""
        return self._records[kind if isinstance(kind, str) else kind.__name__].get(name)

    def all(self, kind: type[R]) -> Mapping[str, R]:
        return cast("Mapping[str, R]", self._records[kind.__name__])

    def names(self, kind: str) -> KeysView[str]:
        """A live view, so copy it to hold it across an `await`."""
        return self._records[kind].keys()

    def on_change(self, kind: str, callback: Callable[[str], object]) -> None:
        """It gets the name of each record that came, changed or went, by an event or by a list."""
        self._on_change[kind].append(callback)

    def on_event(self, kind: str, callback: Listener) -> None:
        """It gets each event, with the record before and after, ahead of `on_change`. A list has none."""
        self._on_event[kind].append(callback)

    def on_relist(self, callback: Callable[[], object]) -> None:
        """It is called after each list but the first. The ledger may then lack what it was sent."""
        self._on_relist.append(callback)

    def on_stale(self, callback: Callable[[], object]) -> None:
        """It is called whenever the stream is lost."""
        self._on_stale.append(callback)

    async def fresh(self) -> None:
        """Return once the view is not stale."""
        while self.stale:
            await self._moved.wait()

    async def caught_up(self, revision: int) -> None:
        """Return once the view is fresh and has this revision, or was listed again and may never have it."""
        lists = max(self._lists, 1)
        self._awaited.set()
        while self.stale or (self.revision < revision and self._lists == lists):
            await self._moved.wait()

    async def run(self) -> None:
        """Until it is cancelled. Raises Refused if the service will not have our token or cluster name."""
        while True:
            pause = 0.0
            try:
                if self._anchor is None:
                    await self._list()
                await self._follow()
                raise Unavailable("The service ended the event stream")
            except (_OtherHistory, Refused) as error:
                if isinstance(error, Refused) and not self._calls_for_a_list(error):
                    raise
                if self._anchor == (0, None) and getattr(error, "status", 0) == HTTPStatus.NOT_FOUND:
                    await self._await_first_request()
                    continue
                logger.warning("Listing the ledger again: %s", error)
                self._anchor = None
            except Unavailable as error:
                if not self._failures:
                    logger.warning("%s. Trying again until it is back.", str(error).rstrip("."))
                pause = error.retry_after
            self.stale = True
            for callback in self._on_stale:
                callback()
            await asyncio.sleep(pause + (pause_seconds(self._failures) if self._failures else 0))
            self._failures += 1

    def _calls_for_a_list(self, error: Refused) -> bool:
        unreached = any(problem["field"] in ("start_after", "after", "at") for problem in error.problems)
        return unreached or error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)

    async def _await_first_request(self) -> None:
        """A cluster exists from its first request. Until then, empty is the truth."""
        self._arrive(0, is_present=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(_ABSENT_POLL_SECONDS):
                await self._awaited.wait()
        self._awaited.clear()

    async def _list(self) -> None:
        listed: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        query: dict[str, str | int] = {"limit": _PAGE_ITEMS}
        while True:
            try:
                page = await self.service.get(_Page, "objects", query)
            except Refused as error:
                if error.status != HTTPStatus.NOT_FOUND or "after" in query:
                    raise
                page = _Page(0, None, [], None)
            for item in page.items:
                if item["kind"] in _KINDS:  # a later release may have more
                    listed[item["kind"]][item["name"]] = _converted(item)
            if page.next is None:
                break
            query["after"] = page.next
        changed: list[tuple[str, str]] = []
        for kind in _KINDS:
            held, found = self._records[kind], listed[kind]
            # A withheld template may have changed unseen.
            changed += (
                (kind, name)
                for name in held | found
                if held.get(name) != found.get(name) or hasattr(found[name], "template")
            )
            held.clear()
            held.update(found)
        self.revision, self._anchor = page.revision, (page.revision, page.time)
        self._lists += 1
        for callback in self._on_relist if self._lists > 1 else ():
            callback()
        self._tell(changed)

    async def _follow(self) -> None:
        assert self._anchor is not None
        revision, time = self._anchor
        query: dict[str, str | int] = {"follow": "true", "marks": "true", "start_after": revision}
        async with self.service.stream("events", query) as pieces:
            self.stale = True
            # Asked once the stream is open, so that no restore can fall between the two.
            page = await self.service.get(_Page, "objects", {"at": revision, "kind": "Cluster"})
            if page.time != time:
                raise _OtherHistory(f"its revision {revision} is not the one that we knew")
            await self._read(pieces)

    async def _read(self, pieces: AsyncIterator[bytes]) -> None:
        """What a lost connection leaves of a revision is dropped, and sent again."""
        rest = b""
        unapplied: list[LedgerEvent] = []
        async for piece in pieces:
            blocks, _, rest = (rest + piece).rpartition(b"\n\n")
            lines = blocks.split(b"\n")
            unapplied += _decode_events(b"\n".join([line[5:] for line in lines if line[:5] == b"data:"]))
            # An id that is a revision alone marks its end, and that the ledger had no later one.
            marks = [int(line[3:]) for line in lines if line[:3] == b"id:" and b"-" not in line]
            whole = max(marks[-1] if marks else 0, unapplied[-1].revision - 1 if unapplied else 0)
            if marks or (unapplied and unapplied[0].revision <= whole):
                self._apply([event for event in unapplied if event.revision <= whole], whole, bool(marks))
                unapplied = [event for event in unapplied if event.revision > whole]

    def _apply(self, events: list[LedgerEvent], revision: int, is_present: bool) -> None:
        heard = []
        for event in events:
            if event.kind not in _KINDS:
                continue
            named, record = self._records[event.kind], _record_of(event)
            if event.kind in self._on_event:
                heard.append((event, named.get(event.name), record))
            if record is None:
                named.pop(event.name, None)
            else:
                named[event.name] = record
        if events:
            self._anchor = events[-1].revision, events[-1].time
        self._arrive(revision, is_present)
        for event, before, after in heard:
            for listener in self._on_event[event.kind]:
                listener(event, before, after)
        self._tell(dict.fromkeys((event.kind, event.name) for event in events))

    def _arrive(self, revision: int, is_present: bool) -> None:
        self.revision = revision
        if is_present:
            self.stale, self._failures = False, 0
        self._moved.set()
        self._moved = asyncio.Event()

    def _tell(self, changed: Iterable[tuple[str, str]]) -> None:
        changed = list(changed)
        freed = [("Pod", pod) for kind, name in changed if kind == "Gang" for pod in self._note_gang(name)]
        for kind, name in changed + freed:
            for callback in self._on_change[kind]:
                callback(name)

    def _note_gang(self, name: str) -> list[str]:
        """Gives the pods that it no longer holds back, which count as changed."""
        before, gang = self._held_by.pop(name, ()), self.get(Gang, name)
        for pod in before:
            if self.held_for.get(pod) == name:
                del self.held_for[pod]
        if gang and gang.held:
            self._held_by[name] = gang.held
            self.held_for.update(dict.fromkeys(gang.held, name))
        return [pod for pod in before if pod not in self.held_for]


def _record_of(event: LedgerEvent) -> Record | None:
    if event.kind in _BLANK_TEMPLATES:
        item = msgspec.json.decode(event.object)
        return _converted(item) if item else None
    record: Record | None = _DECODERS[event.kind](event.object)
    return record


def _converted(item: dict[str, Any]) -> Record:
    if item["kind"] in _BLANK_TEMPLATES:
        item["template"] = _BLANK_TEMPLATES[item["kind"]]
    return msgspec.convert(item, _KINDS[item["kind"]])
