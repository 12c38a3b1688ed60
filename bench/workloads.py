"""The benchmarks' inputs, and the check of a result against its input."""

import json
import random
import sys
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec
import typer

from bench.check_plan import faults
from bench.generators import GENERATORS

Json = dict[str, Any]


def as_list(items: list[Json]) -> bytes:
    return msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items})


@dataclass(frozen=True, slots=True)
class Workload:
    pods: list[Json]
    setting: list[Json]  # all else: nodes, or a catalog and its NodePool

    @classmethod
    def named(cls, name: str, pods: int | None = None, seed: int = 1) -> Self:
        # Through JSON, so that no two manifests share a part.
        items = msgspec.json.decode(as_list(GENERATORS[name](random.Random(seed), pods)))["items"]
        return cls(
            [item for item in items if item["kind"] == "Pod"],
            [item for item in items if item["kind"] != "Pod"],
        )

    @property
    def items(self) -> list[Json]:
        return self.setting + self.pods

    def check(self, result: Json) -> None:
        """Raises AssertionError, with the faults, unless check-plan passes the result."""
        if found := faults(self.items, result):
            raise AssertionError("\n".join([f"check-plan found {len(found)} faults:", *found[:20]]))


def workload(
    name: Annotated[str, typer.Argument(help=", ".join(GENERATORS))],
    pods: Annotated[int | None, typer.Option(min=1, help="In place of the workload's own count.")] = None,
    seed: Annotated[int, typer.Option(help="Another seed draws other pods.")] = 1,
) -> None:
    """Print a workload as one Kubernetes List in JSON."""
    if name not in GENERATORS:
        raise typer.BadParameter(f"{name} is not one of {', '.join(GENERATORS)}")
    items = Workload.named(name, pods, seed).items
    sys.stdout.write(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
