"""Which of a pool's available pods go to which sandbox."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

Needs = Mapping[str, int]  # pods still wanted, by sandbox, in serving order


class Shares(NamedTuple):
    pods: dict[str, list[str]]  # a sandbox that gets none is left out
    shortfall: int


def _packed(needs: Needs) -> Iterator[str]:
    for sandbox, need in needs.items():
        yield from repeat(sandbox, need)


def _spread(needs: Needs) -> Iterator[str]:
    line = deque(needs.items())
    while line:
        sandbox, need = line.popleft()
        yield sandbox
        if need > 1:
            line.append((sandbox, need - 1))


# Each names the sandbox whose turn is next, for as long as any is in need.
ALLOCATORS: dict[str, Callable[[Needs], Iterator[str]]] = {"packed": _packed, "spread": _spread}


def allocate(allocator: str, available: Sequence[str], needs: Needs) -> Shares:
    needs = {sandbox: need for sandbox, need in needs.items() if need > 0}
    pods: dict[str, list[str]] = {}
    for pod, sandbox in zip(available, ALLOCATORS[allocator](needs), strict=False):
        pods.setdefault(sandbox, []).append(pod)
    return Shares(pods, max(0, sum(needs.values()) - len(available)))
