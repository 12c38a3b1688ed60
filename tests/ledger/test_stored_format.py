"""Values that stored rows rest on. A change to any of them needs a migration that rewrites those rows."""

from ledger.event_index.tags import outset_tag, read_positions, tag_number
from ledger.integrity.checksums import checksums_of
from ledger.store.events import CHUNK_EVENTS
from models.records import Node
from models.specs import PodSpec, digest


def test_events_are_found_where_earlier_releases_put_them():
    assert CHUNK_EVENTS == 64
    assert tag_number(1, ("Pod", "shop/web-0")) == 2175581978026885563
    assert tag_number(7, outset_tag("Node", "a")) == 5115872077091771783
    assert read_positions("0-2,70 5=12") == {0, 1, 2, 5, 70}


def test_specs_and_seals_keep_their_digests():
    spec = PodSpec(requests={"cpu": 500}, scoring_cpu=500, scoring_memory=209715200, images=("app:1",))
    assert digest(spec) == "dGxizUul9Q5wSEs6OVv9"
    node = Node("a", labels={"b": "1", "a": "2"}, allocatable={"cpu": 4000}, unschedulable=True)
    assert checksums_of([node]) == {"Node a": "I8KRtchleTiim6hlOWQM"}
