"""The faults. Each gives the seconds that recovery took, or raises Missed if it did not land."""

import os
import resource
import signal
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import redis
from celery import Celery
from kombu import Connection

from bench.faults.load import CLUSTERS, Letter
from bench.faults.rig import Layout, until
from bench.faults.scene import Missed, Scene, await_stopped
from bench.faults.traps import MISHAPS, MOMENTS
from tasks.queues import SUBMIT_TASK
from tests.replicas import PostgresPair

_KEYLESS = """
    SELECT r.id FROM requests r JOIN clusters c ON c.id = r.cluster_id
    WHERE c.name = :cluster AND r.idempotency_key IS NULL
"""


def kill_child(moment: str, scene: Scene) -> float:
    victim = scene.halt(moment).victim()
    scene.rig.owner(victim)  # raises unless it is ours
    os.kill(victim, signal.SIGKILL)
    return scene.recovery()


def kill_worker(moment: str, scene: Scene) -> float:
    name = scene.rig.owner(scene.halt(moment).victim())
    scene.rig.kill(name)
    killed = time.monotonic()
    scene.rig.start(name)
    seconds = scene.recovery(*CLUSTERS, since=killed)
    scene.rig.await_ready(name)
    return seconds


def freeze_worker(moment: str, scene: Scene) -> float:
    """Recovery is the other worker's taking over, while this one is still frozen."""
    trap = scene.halt(moment)
    name = scene.rig.owner(trap.victim())
    scene.rig.signal_all(name, signal.SIGSTOP)
    try:
        seconds = scene.recovery(*CLUSTERS)
    finally:
        scene.rig.signal_all(name, signal.SIGCONT)
    outcome = until("the thawed worker to leave its commit", trap.outcome)
    # The second is what it gets if the database has ended its transaction, or it waited too long for a lock.
    if outcome not in ("Stale", "OperationalError"):
        scene.breaches.append(f"a thawed worker's commit was not refused as stale: {outcome}")
    scene.load.prove(scene.cluster)
    return seconds


def disturb_message(mishap: str, scene: Scene) -> float:
    # Another request's message would stand in for this one, and hide a sweep that does not work.
    scene.load.spared.add(scene.cluster)
    try:
        trap = scene.spring(mishap)
        started = time.monotonic()
        scene.load.settle(scene.cluster)
        seconds = time.monotonic() - started
        if until(f"the {mishap} of a message", trap.outcome) != "done":
            raise Missed
    finally:
        scene.load.spared.discard(scene.cluster)
    return seconds


def double_submit(scene: Scene) -> float:
    """The one message that carries a request. With no key, only its task id tells a copy from a new one."""
    arguments, task_id = (scene.cluster, scene.load.next(scene.cluster).body), str(uuid.uuid4())
    producer = Celery(set_as_current=False)
    with Connection(scene.rig.redis_primary.url) as connection:
        for _ in range(2):
            producer.send_task(SUBMIT_TASK, arguments, task_id=task_id, connection=connection)
    started = time.monotonic()

    def stored() -> set[str]:
        return {row.id for row in scene.rig.query(_KEYLESS, cluster=scene.cluster)} - scene.load.keyless

    # Only one is expected, so the audit finds a second.
    scene.load.keyless.add(min(until("a submitted request to be stored", stored)))
    scene.load.settle(scene.cluster)
    return time.monotonic() - started


def kill_redis(scene: Scene) -> float:
    with scene.mid_commit():
        scene.rig.redis.stop()
    return scene.outage(202, "Redis down", scene.rig.redis.start)


def freeze_redis(scene: Scene) -> float:
    process = scene.rig.redis.process
    with scene.mid_commit():
        process.send_signal(signal.SIGSTOP)
        await_stopped(process.pid)
    return scene.outage(202, "Redis frozen", lambda: process.send_signal(signal.SIGCONT))


def demote_redis(scene: Scene) -> float:
    """It becomes a replica of itself, and so refuses writes and never catches up."""
    server = scene.rig.redis
    with scene.mid_commit():
        server.call("REPLICAOF", "127.0.0.1", server.port)
    return scene.outage(202, "Redis a replica", lambda: server.call("REPLICAOF", "NO", "ONE"))


def fail_over_redis(number: signal.Signals, scene: Scene) -> float:
    """Recovery includes the Sentinel's noticing. A frozen primary stays frozen throughout."""
    pair = scene.rig.redis
    pair.await_replica()
    with scene.mid_commit():
        former = pair.primary
        former.process.send_signal(number)
        struck = time.monotonic()
    if (status := scene.load.offer(letter := scene.load.next(scene.cluster))) != 202:
        scene.breaches.append(f"with Redis failing over the API answered {status}, not 202")
        scene.load.send(letter)
    pair.await_successor(former)
    seconds = scene.recovery(*CLUSTERS, since=struck)
    pair.rebuild_replica(former)
    return seconds


def empty_redis(scene: Scene) -> float:
    """The workers are held still meanwhile, or else no message would stay in Redis to be lost."""
    with redis.Redis.from_url(scene.rig.redis_primary.url) as client:
        for name in scene.rig.workers:
            scene.rig.signal_all(name, signal.SIGSTOP)
        try:
            for cluster in scene.chance.sample(CLUSTERS, 3):
                scene.load.send(scene.load.next(cluster))
            lost, _ = client.pipeline().llen("decide").flushall().execute()
        finally:
            for name in scene.rig.workers:
                scene.rig.signal_all(name, signal.SIGCONT)
    emptied = time.monotonic()
    scene.load.settle(*CLUSTERS)
    if not lost:
        raise Missed
    return scene.recovery(since=emptied)


def restart_postgres(scene: Scene) -> float:
    postgres = scene.rig.postgres
    with scene.mid_commit():
        # SIGQUIT is an immediate shutdown, after which it recovers from its log as after a crash.
        postgres.stop(scene.chance.choice([signal.SIGINT, signal.SIGQUIT]))
    return scene.outage(503, "PostgreSQL down", postgres.start)


def promote_standby(hand_over: Callable[[PostgresPair], None], scene: Scene) -> float:
    """Recovery includes the promotion. A primary that turned read-only stays up throughout."""
    with scene.mid_commit():
        struck = time.monotonic()
        hand_over(scene.rig.postgres)
    seconds = scene.recovery(*CLUSTERS, since=struck)
    scene.rig.postgres.rebuild_standby()
    return seconds


def _restart_api(scene: Scene, unanswered: Letter) -> float:
    scene.rig.start("api")
    scene.rig.await_ready("api")
    started = time.monotonic()
    scene.load.send(unanswered)
    return scene.recovery(*CLUSTERS, since=started)


def kill_api(scene: Scene) -> float:
    # Sent again afterwards, as by a client whose answer was lost.
    with scene.mid_commit():
        scene.load.send(letter := scene.load.next(scene.cluster))
        scene.rig.kill("api")
    return _restart_api(scene, letter)


def _halt_embedded(moment: str, scene: Scene) -> Letter:
    """Gives a request that may not have been answered."""
    trap, letter = scene.rig.trap(scene.cluster, moment), scene.load.next(scene.cluster)
    trap.arm()
    # The process may stop before it has answered, so nobody waits long for that here.
    while scene.load.offer(letter, seconds=0.5) != 202 and not trap.victim():
        time.sleep(0.1)
    until("the embedded process to reach the trap", trap.victim)
    await_stopped(scene.rig.pid("api"))
    return letter


def kill_embedded(moment: str, scene: Scene) -> float:
    letter = _halt_embedded(moment, scene)
    scene.rig.kill("api")
    return _restart_api(scene, letter)


def fill_disk(scene: Scene) -> float:
    """A limit on the size of this one process's files, which fails its writes as a full disk would."""
    pid = scene.rig.pid("api")
    letter = _halt_embedded(scene.chance.choice(MOMENTS[:2]), scene)
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    os.kill(pid, signal.SIGCONT)

    def make_room() -> None:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
        scene.load.send(letter)

    return scene.outage(503, "the disk full", make_room)


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    inflict: Callable[[Scene], float]


@dataclass(frozen=True, slots=True)
class Round:
    """Faults that strike at once, each on a cluster of its own. The next round waits for their recovery."""

    kinds: tuple[Kind, ...]
    weight: float
    layouts: tuple[Layout, ...] = ("single", "replicated")


def _at_commits(name: str, inflict: Callable[[str, Scene], float], moments: tuple[str, ...]) -> list[Kind]:
    return [Kind(f"{name} {moment} a commit", partial(inflict, moment)) for moment in moments]


_MESSAGES = [Kind(f"{mishap} a message", partial(disturb_message, mishap)) for mishap in MISHAPS]
_FAILOVERS = [
    Kind("fail over from a dead Redis", partial(fail_over_redis, signal.SIGKILL)),
    Kind("fail over from a frozen Redis", partial(fail_over_redis, signal.SIGSTOP)),
    Kind("fail over from a dead PostgreSQL", partial(promote_standby, PostgresPair.fail_over)),
    Kind("fail over from a read-only PostgreSQL", partial(promote_standby, PostgresPair.switch_over)),
]
_OUTAGES = [
    Kind("kill Redis", kill_redis),
    Kind("freeze Redis", freeze_redis),
    Kind("make Redis a replica", demote_redis),
    Kind("restart PostgreSQL", restart_postgres),
]
# A rig draws among the rounds that suit its layout.
ROUNDS = (
    *(Round((kind,), 2) for kind in _at_commits("kill a worker", kill_worker, MOMENTS)),
    *(Round((kind,), 2) for kind in _at_commits("freeze a worker", freeze_worker, MOMENTS[:2])),
    Round(tuple(_at_commits("kill a worker's child", kill_child, MOMENTS) * 2), 20),
    Round((*_MESSAGES * 2, Kind("double a submitted request", double_submit)), 24),
    Round((Kind("empty Redis", empty_redis),), 3),
    Round((Kind("kill the API", kill_api),), 2),
    *(Round((kind,), 6, ("single",)) for kind in _OUTAGES),
    *(Round((kind,), 6, ("replicated",)) for kind in _FAILOVERS),
    *(
        Round((kind,), 1, ("embedded",))
        for kind in _at_commits("kill the embedded process", kill_embedded, MOMENTS)
    ),
    Round((Kind("fill SQLite's disk", fill_disk),), 3, ("embedded",)),
)
