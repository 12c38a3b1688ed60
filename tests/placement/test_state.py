"""The indexes and the node table stay what they would be if they were built afresh."""

import random
from copy import deepcopy

import numpy as np
import pytest
from msgspec.structs import replace

from models.batches import Snapshot
from models.records import Node, Pod
from scheduler.state import ClusterState
from tests.builders import GPU, HOST, ZONE, Bench, changes, node
from tests.generated import random_nodes, random_pods


def described(state):
    table, index = state.table, state.index
    columns = [table.column(name) for name in ("cpu", "memory", "pods", GPU)]
    arrays = ("free", "allocatable", "divisor", "offered", "used", "scoring_free_100", "everywhere")
    values = [
        {0: None} | {n: value for value, n in table.domains(key).numbers.items()} for key in (HOST, ZONE)
    ]
    live = (
        (table.nodes, table.rows, table.size, table.tainted, table.cordoned, table.with_images),
        [[np.asarray(getattr(column, name)).tolist() for name in arrays] for column in columns],
        [[by[n] for n in table.domains(key).codes] for key, by in zip((HOST, ZONE), values, strict=True)],
        [table.tells_apart(key) for key in (HOST, ZONE)],
        {name: load.pods for name, load in index.loads.items()},
        {each.digest: each.nodes for each in index.placed},
        {each.digest: names for each, names in index.pending.items()},
        {(wait.pod.digest, *wait[1:]): names for wait, names in index.waits.items()},
    )
    return deepcopy(live)


def afresh(state):
    return described(ClusterState(Snapshot(records=tuple(state.records()), specs=state.specs)))


def change_at_random(state, rng):
    some, nodes = rng.sample(sorted(state.all(Pod).values(), key=str), 3), sorted(state.all(Node))
    roll = rng.random()
    if roll < 0.3:
        state.assign("pod.placed", [(each, rng.choice([*nodes, "absent"]), None) for each in some])
    elif roll < 0.5:
        state.unassign("pod.displaced", some)
    elif roll < 0.7 and nodes:
        state.remove("node.deleted", state.all(Node)[rng.choice(nodes)])
    else:
        (other,) = changes(random_nodes(rng, 1)).apply
        name = f"n{rng.randrange(12)}"
        state.put("node.applied", replace(other, name=name, labels=other.labels | {HOST: name}))


def nested_trials(state, rng, depth):
    before, keeps = (described(state), state.records(), len(state.journal)), rng.random() < 0.4
    with state.trial() as trial:
        for _ in range(3):
            change_at_random(state, rng)
            assert described(state) == afresh(state)
            if depth:
                nested_trials(state, rng, depth - 1)
        if keeps:
            trial.keep()
            before = described(state), state.records(), len(state.journal)
    assert (described(state), state.records(), len(state.journal)) == before


@pytest.mark.parametrize("seed", range(6))
def test_changes_and_nested_trials_keep_them_current(seed):
    rng = random.Random(seed)
    nested_trials(Bench(random_nodes(rng, 6), random_pods(rng, 20)).state, rng, depth=2)


def test_a_change_to_one_node_does_not_build_the_table_again():
    bench = Bench([node(f"n{number}") for number in range(9)], random_pods(random.Random(0), 3))
    table = bench.state.table
    bench.send(node("n1", 9), node("new"), delete=["Node/n5"])
    assert bench.state.table is table and table.column("cpu").allocatable[table.rows["n1"]] == 9000
