import pytest

from models.records import Pace, Pool, Template
from models.specs import PodSpec
from scheduler.controllers.sandboxes.sizing import Census, Resize, allowance, resize


def sized(*, held=0, spare=0, unready=0, shortfall=0, outdated=0, terminating=0, pool_min=0, pool_max=20):
    pool = Pool("default/warm", Template(PodSpec(), "r1", {}), 2, 5, pool_min, pool_max)
    live = held + spare + unready + outdated
    return resize(pool, Census(live, live + terminating, held, spare, unready, shortfall, outdated))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        pytest.param({}, (2, 1, 0, 0), id="an empty pool grows towards bufferMin, one pod at least"),
        pytest.param({"held": 6, "shortfall": 4}, (12, 3, 0, 0), id="a shortfall raises the target"),
        pytest.param(
            {"held": 6, "unready": 3, "shortfall": 4}, (12, 0, 0, 0), id="unready pods use the pace"
        ),
        pytest.param({"held": 4, "spare": 3}, (7, 0, 0, 0), id="inside the band nothing changes"),
        pytest.param({"held": 3, "spare": 9}, (8, 0, 0, 2), id="above the band it shrinks at its pace"),
        pytest.param({"held": 19, "shortfall": 5}, (26, 1, 0, 0), id="growth stops at poolMax"),
        pytest.param({"held": 19, "terminating": 1}, (21, 0, 0, 0), id="terminating pods count to poolMax"),
        pytest.param({"spare": 6, "pool_min": 8}, (8, 2, 0, 0), id="poolMin outranks bufferMax"),
        pytest.param({"held": 3, "spare": 4, "pool_max": 6}, (7, 0, 0, 1), id="a lowered poolMax trims"),
        pytest.param({"spare": 1, "outdated": 1}, (3, 1, 1, 0), id="an outdated pod is replaced"),
        pytest.param({"spare": 9, "outdated": 1}, (6, 0, 1, 1), id="outdated pods are deleted first"),
    ],
)
def test_resize(counts, expected):
    assert sized(**counts) == Resize(*expected)


@pytest.mark.parametrize(
    ("pace", "whole", "expected"),
    [
        pytest.param(Pace(25), 9, 3, id="a percentage rounds up"),
        pytest.param(Pace(7), 100, 7, id="a percentage is exact"),
        pytest.param(Pace(4, percent=False), 100, 4, id="a count ignores the size"),
        pytest.param(Pace(0, percent=False), 100, 1, id="never below one"),
    ],
)
def test_allowance(pace, whole, expected):
    assert allowance(pace, whole) == expected
