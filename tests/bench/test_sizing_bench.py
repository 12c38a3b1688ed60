"""The demand has the shapes that its names promise, and the baseline is the best fixed buffer."""

from collections import Counter
from statistics import mean, pvariance

import pytest

from bench import sizing
from bench.demand import DAY, Shape, claims_of


def counted(shape, seconds):
    found = Counter(start // seconds for start, _ in claims_of(shape, 4800, DAY, 1))
    return [found[number] for number in range(DAY // seconds)]


def test_each_demand_has_its_shape_and_the_same_mean():
    assert [sum(counted(shape, DAY)) for shape in Shape] == pytest.approx([4800] * 3, rel=0.15)
    hours = counted(Shape.DAILY, 3600)
    assert 7 < (hours[11] + hours[12]) / (hours[0] + hours[23]) < 14
    steady, bursty = (counted(shape, 60) for shape in (Shape.STEADY, Shape.BURSTY))
    assert pvariance(steady) < 1.2 * mean(steady) and pvariance(bursty) > 5 * mean(bursty)


@pytest.mark.parametrize("guess", [1, 5])
def test_the_baseline_is_the_smallest_buffer_that_meets_the_goal(guess, monkeypatch):
    monkeypatch.setattr(sizing, "_rough_needs", lambda starts: [guess] * 7)
    three_at_once = [(at + second, at + 60) for at in (700, 1000) for second in range(3)]
    size, figures = sizing._best_fixed(three_at_once, 600)
    assert (size, figures.claims, figures.cold) == (3, 6, 0)
    assert figures.idle_cost == pytest.approx(3 * (600 - 2 * 30) / 3600 * 0.8 / 16, rel=1e-3)
