import random
from datetime import timedelta
from functools import cache
from typing import get_args

import pytest
from msgspec import inspect
from msgspec.structs import replace

from ledger.store.history import Version, read_advance, read_head
from models import records as r
from models.batches import Counters
from models.specs import MAX_AMOUNT, PodSpec, Taint
from tests.ledger.helpers import SPEC, SPEC_DIGEST, START, by_key, commit, queue, snapshot

AWKWARD = ["plain", 'q"uo\\te', "{a,b}", "NULL", "100%s :x ?", "naïve 🚀", "tab\tline\n"]


def random_value(rng, shape):
    match shape:
        case inspect.StructType(cls=cls) if cls is PodSpec:
            return SPEC
        case inspect.StructType(cls=cls, fields=fields):
            return cls(**{field.name: random_value(rng, field.type) for field in fields})
        case inspect.UnionType(types=types):
            return random_value(rng, rng.choice(types))
        case inspect.LiteralType(values=values):
            return rng.choice(values)
        case inspect.TupleType(item_types=items):
            return tuple(random_value(rng, item) for item in items)
        case inspect.VarTupleType(item_type=item):
            return tuple(random_value(rng, item) for _ in range(rng.randrange(2)))
        case inspect.DictType(key_type=key, value_type=value):
            return {random_value(rng, key): random_value(rng, value)}
    plain = {
        inspect.StrType: rng.choice(AWKWARD),
        inspect.AnyType: rng.choice(AWKWARD),
        inspect.IntType: rng.randrange(3),
        inspect.FloatType: 0.1 + 0.2,
        inspect.BoolType: rng.random() < 0.5,
        inspect.DateTimeType: START,
        inspect.TimeDeltaType: timedelta(seconds=1.5),
        inspect.NoneType: None,
    }
    return plain[type(shape)]


@cache
def shape_of(kind):
    return inspect.type_info(kind)


def random_records(rng):
    """One record of every kind, under a few names so that they often replace each other."""
    name, word = f"default/{rng.choice('abc')}", rng.choice(AWKWARD)
    labels = dict.fromkeys(rng.sample(AWKWARD, rng.randrange(3)), word)
    waiting = r.Waiting(word, {word: 1}, packing=rng.random() < 0.5)
    template = r.Template(SPEC, word, {"z": 1e22, "a": [None, "\x00"]})
    price = rng.choice([0, 1, 0.1 + 0.2])

    def maybe(value):
        return rng.choice([value, None])

    workloads = (r.Deployment, r.ReplicaSet, r.ReplicationController, r.StatefulSet, r.Job)
    written = [
        r.Node(
            name,
            labels,
            {"cpu": rng.choice([1, MAX_AMOUNT])},
            taints=(Taint(word, "NoSchedule"),),
            purchase=maybe(r.Purchase(word, "pool", "type", price, 1)),
            planned=rng.random() < 0.5,
        ),
        r.Pod(
            name,
            SPEC_DIGEST,
            node=maybe(word),
            bound=rng.random() < 0.5,
            phase=maybe("Failed"),
            created=maybe(START),
            pool=maybe(word),
            request=maybe("r"),
            waiting=maybe(waiting),
            decision=maybe(r.Decision(5, word)),
        ),
        r.Packing(name, "pool", word, (word,), price, 1, "cost", price, 2, maybe(price)),
        r.BatchSandbox(
            name,
            template=maybe(template),
            pool=maybe(word),
            pods=tuple(f"{name}-{each}" for each in rng.sample("pqrs", rng.randrange(4))),
            waiting=maybe(waiting),
        ),
        r.PoolStatus(name, word, total=rng.randrange(3)),
        r.Pool(name, template, 0, 1, 0, 2),
        r.DaemonSet(name, SPEC),
        *(kind(name, SPEC, rng.randrange(3)) for kind in workloads),
        r.Service(name, maybe(())),
        r.Namespace(name, labels),
        r.PriorityClass(name, rng.randrange(3)),
        r.PersistentVolume(name, maybe(())),
        r.PersistentVolumeClaim(name, word),
        r.NodePool(name, consolidate_after=maybe(timedelta(seconds=1.5))),
        r.InstanceType(name, {"cpu": 1}, (r.Offering(price),)),
        r.Cluster(name, max_hourly_cost=maybe(price)),
        r.OpenRequest(name, 1, warnings=(word,)),
        r.Launch(name, word),
        r.LaunchFailure(name, word),
        r.BindFailure(name, word, "uid", word),
        r.Bridge(name, (word,)),
        r.SetAside(name, word, maybe(word), "spot", START),
        r.EC2NodeClass(name, {word: word}),
        r.MeasuredSize(name, {"cpu": 1}, word, word, START),
        r.IdleNode(name, START, maybe(START)),
    ]
    others = [kind for kind in get_args(r.Record) if kind not in map(type, written)]
    return written + [replace(random_value(rng, shape_of(kind)), name=name) for kind in others]


@pytest.mark.parametrize("seed", range(2))
def test_rows_and_events_both_give_back_every_revision(database, seed):
    rng = random.Random(seed)
    cluster = queue(database, "r").cluster_id
    commit(database, queue(database, "r2", cluster="noise").cluster_id, 1, [(None, r.Node("default/a"))])
    past = [{}]
    for revision in range(1, 21):
        before = past[-1]
        after = {key: record for key, record in before.items() if rng.random() < 0.8}
        after |= by_key(rng.sample([each for _ in range(3) for each in random_records(rng)], 30))
        pairs = [(before.get(key), after.get(key)) for key in before | after]
        commit(database, cluster, revision, [(old, new) for old, new in pairs if old != new])
        past.append(after)

    assert by_key(snapshot(database, cluster).records) == past[-1]
    for revision in range(1, 20):
        loaded = snapshot(database, cluster, revision)
        assert (by_key(loaded.records), loaded.counters) == (past[revision], Counters(arrivals=revision))
        since = Version(revision, START + timedelta(seconds=revision))
        with database.read() as connection:
            head = read_head(connection, cluster)
            advance = read_advance(connection, head, since, known_specs=(), max_events=10_000)
        replayed = past[revision] | {(event.kind, event.name): event.record for event in advance.events}
        assert {key: record for key, record in replayed.items() if record} == past[-1]
        assert (advance.revision, advance.counters) == (20, Counters(arrivals=20))


@pytest.mark.parametrize(
    ("since", "max_events"),
    [
        pytest.param(Version(1, START + timedelta(seconds=1)), 1, id="too far behind"),
        pytest.param(Version(1, START), 9, id="the same revision of another history"),
        pytest.param(Version(3, START), 9, id="ahead of a restored database"),
    ],
)
def test_there_is_no_advance_for_a_state_that_must_be_loaded_afresh(database, since, max_events):
    cluster = queue(database, "r").cluster_id
    commit(database, cluster, 1)
    commit(database, cluster, 2, [(None, r.Node("a")), (None, r.Node("b"))])
    with database.read() as connection:
        head = read_head(connection, cluster)
        assert read_advance(connection, head, since, known_specs=(), max_events=max_events) is None


def test_a_read_sees_one_moment_while_others_commit(database):
    cluster = queue(database, "r").cluster_id
    with database.read() as connection:
        assert read_head(connection, cluster).version.revision == 0
        commit(database, cluster, 1)
        assert read_head(connection, "c").version.revision == 0
