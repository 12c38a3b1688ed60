"""Places a long run of like pods at once, with the decisions that they would get one by one.

Where the rules read only a node's own room, its rank after one, two or more of the pods can be worked out for
all nodes together. What is left to do for each pod is a step on a heap.
"""

from collections.abc import Sequence
from heapq import heappop, heappush

import numpy as np

from models.records import Decision, Pod
from scheduler.framework.filter_runner import FilterRunner
from scheduler.framework.interface import Reach
from scheduler.framework.ranking import Ranking
from scheduler.state.classes import PodClass
from scheduler.state.table import Floats, Mask, NodeTable

# For fewer pods, ranking every node a few times over costs more than it saves.
SHORTEST_RUN = 128
_MOST_PER_NODE = 256


def can_run(pod: PodClass, filters: FilterRunner, ranking: Ranking) -> bool:
    return (
        ranking.reads_only_room
        and all(check.reach is not Reach.CLUSTER and not check.peers for check in filters.checks)
        and not pod.spec.controller.startswith("DaemonSet/")
    )


def place_run(
    pods: Sequence[Pod], pod_class: PodClass, nodes: NodeTable, filters: FilterRunner, ranking: Ranking
) -> list[tuple[Pod, str, Decision]]:
    """Nodes for the first of these pods, or for all. It changes nothing."""
    feasible, removed = filters.feasible_once()
    first = ranking.local_ranks()
    rows = np.flatnonzero(feasible)
    rows = rows[np.argsort(-first[rows], kind="stable")[: len(pods) + 1]]
    heap = list(zip((-first[rows]).tolist(), rows.tolist(), strict=True))
    names, total, landed = nodes.names, ranking.total, dict[int, int]()
    # Each node's rank and the filters' verdicts, once it has one more of the pods, two more, and so on.
    layers: list[tuple[Floats, Mask, list[tuple[str, Mask]]]] = []
    placings = []
    with nodes.supposing(pod_class.spec) as add_one_everywhere:
        for pod in pods:
            if not heap or len(layers) == _MOST_PER_NODE or add_one_everywhere is None:
                break
            best, row = heappop(heap)
            if heap:
                decision = Decision(total(-best), names[heap[0][1]], total(-heap[0][0]), removed)
            else:
                decision = Decision(total(-best), removed=removed)
            placings.append((pod, names[row], decision))
            depth = landed[row] = landed.get(row, -1) + 1
            if depth == len(layers):
                add_one_everywhere()
                layers.append((-ranking.local_ranks(), filters.feasible_once()[0], filters.verdicts_once()))
            ranks, feasible, verdicts = layers[depth]
            if feasible[row]:
                heappush(heap, (ranks.item(row), row))
            else:
                full = next(name for name, passing in verdicts if not passing[row])
                counts = removed | {full: removed.get(full, 0) + 1}
                removed = {name: counts[name] for name, _ in verdicts if name in counts}
    return placings
