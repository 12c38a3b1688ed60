"""One batch's calls to the extenders: made, or answered from the record, and recorded."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from models.specs import digest
from scheduler.framework.extenders.replies import Answer, read_reply, tidy

Verb = Literal["filter", "prioritize"]
# Once failed calls have taken this many timeouts, the batch asks no more. At one, a single pod that
# makes the extender hang would keep every pod behind it waiting for good.
_MOST_TIMEOUTS = 2


class Reply(NamedTuple):
    body: bytes = b""
    error: str = ""
    seconds: float = 0.0
    down: bool = False


Post = Callable[[str, bytes], Reply]  # given the verb as the URL spells it, and the request's body


@dataclass(frozen=True)
class Extender:
    name: str
    connect: Callable[[], AbstractContextManager[Post]]
    timeout_seconds: float = 5.0
    filter_verb: str = ""
    prioritize_verb: str = ""
    weight: int = 1
    node_cache_capable: bool = False
    ignorable: bool = False
    managed: frozenset[str] = frozenset()  # if any, it is asked only about pods that request one


class NotRecorded(Exception):
    """A replay has made a call that its batch did not, so the two differ."""


class Calls(ExitStack):
    def __init__(
        self, extenders: Sequence[Extender] = (), recorded: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        super().__init__()
        self.extenders = extenders
        self.record: list[dict[str, Any]] = []
        self._posts: dict[str, Post] = {}
        # Each of these is by extender and verb.
        self._latest: dict[tuple[str, Verb], tuple[str, Answer, list[str]]] = {}
        self._lost: defaultdict[tuple[str, Verb], float] = defaultdict(float)
        self._given_up: dict[tuple[str, Verb], Answer] = {}
        self._errors: dict[tuple[str, Verb], str] = {}
        self._replaying = recorded is not None
        self._recorded: defaultdict[tuple[str, ...], deque[Answer]] = defaultdict(deque)
        for entry in recorded or ():
            answer = msgspec.convert(entry, Answer)
            for pod in entry["pods"]:
                self._recorded[entry["extender"], entry["verb"], pod, entry["offered"]].append(answer)

    @property
    def lost_seconds(self) -> float:
        """What the failed calls took."""
        return sum(self._lost.values())

    def faults(self) -> list[str]:
        """The first error of each extender and verb, even where it was ignored."""
        return [f"extender {name} failed to {verb}: {error}" for (name, verb), error in self._errors.items()]

    def ask(
        self, extender: Extender, verb: Verb, pod: str, nodes: Sequence[str], body: Callable[[], bytes]
    ) -> Answer:
        key = extender.name, verb
        if key in self._given_up:
            return self._given_up[key]
        offered = digest(nodes)
        if not self._replaying:
            answer = self._call(extender, verb, nodes, body())
        elif answers := self._recorded.get((*key, pod, offered)):
            answer = answers.popleft()
        else:
            raise NotRecorded(f"extender {extender.name} was not asked to {verb} these nodes for {pod}")
        self._note(key, pod, offered, answer)
        if answer.error:
            self._errors.setdefault(key, answer.error)
            self._lost[key] += answer.seconds
            if answer.down or self._lost[key] >= _MOST_TIMEOUTS * extender.timeout_seconds:
                self._given_up[key] = answer
        return answer

    def _call(self, extender: Extender, verb: Verb, nodes: Sequence[str], body: bytes) -> Answer:
        if extender.name not in self._posts:
            self._posts[extender.name] = self.enter_context(extender.connect())
        filtering = verb == "filter"
        reply = self._posts[extender.name](
            extender.filter_verb if filtering else extender.prioritize_verb, body
        )
        if reply.error:
            answer = Answer(error=tidy(reply.error), down=reply.down)
        else:
            answer = read_reply(reply.body, nodes, filtering=filtering, by_name=extender.node_cache_capable)
        return replace(answer, seconds=round(reply.seconds, 3)) if answer.error else answer

    def _note(self, key: tuple[str, Verb], pod: str, offered: str, answer: Answer) -> None:
        """Pods in a row that get the same answer about the same nodes share an entry."""
        latest = self._latest.get(key)
        if latest is None or latest[:2] != (offered, answer):
            latest = self._latest[key] = offered, answer, []
            call = {"extender": key[0], "verb": key[1], "offered": offered, "pods": latest[2]}
            self.record.append(call | msgspec.json.decode(msgspec.json.encode(answer)))
        latest[2].append(pod)
