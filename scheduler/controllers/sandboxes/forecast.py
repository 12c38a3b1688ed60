"""The buffer that meets a pool's goal.

The baseline is the buffer that would do if claims came at random, at the forecast rate. Each claim then shows
the buffer that it really needed: its own pods, and those still being replaced when it came. The margin is the
excess over the baseline that few enough claims pass. An account of cold claims makes it wider or narrower.
"""

import math
from datetime import datetime, timedelta
from itertools import accumulate
from statistics import NormalDist

from msgspec.structs import replace

from models.pools import Sizing

_REVIEW_SECONDS = 60
_QUIET_REVIEW_SECONDS = 300
# Half-lives, in seconds.
_SHORT, _LONG, _MEMORY = 900, 12 * 3600, 2 * 86400
_GRADES_PER_ROOT = 10  # grades are even in the root of the excess, so they are finest near the baseline
_MOST_GRADES = 48
_TIMED_PODS = 2000
_AIM = 0.9  # of the cold claims that the goal allows, so that most days meet it and not only the mean
# These count cold claims, and so mean the same under any goal.
_REMEMBERED = 100
_DOUBLING = 12  # the credit that doubles the share of claims that may be cold
_MOST_CREDIT = 12  # lest a good day be spent on a bad one
_MOST_DEBT = 24  # lest one bad hour be paid for all week


def fading(seconds: float, half_life: float) -> float:
    """Rounded, so that a replay agrees under another maths library."""
    return round(math.pow(0.5, max(0.0, seconds) / half_life), 12)


def _longest_refill(sizing: Sizing) -> float:
    return (sizing.pod_seconds or 0.0) + (sizing.node_seconds or 0.0)


def _period(sizing: Sizing) -> float:
    """Between reviews, so that each has had its effect before the next."""
    return max(_REVIEW_SECONDS, _longest_refill(sizing))


def _averaged(mean: float | None, seconds: float) -> float:
    """One pod that was stuck for an hour must not pass for the rule."""
    return round(seconds if mean is None else mean + (min(seconds, 2 * mean + 10) - mean) / 8, 3)


def with_pod_time(sizing: Sizing, seconds: float, *, needed_node: bool) -> Sizing:
    timed = min(sizing.timed_pods + 1, _TIMED_PODS)
    return replace(
        sizing,
        pod_seconds=_averaged(sizing.pod_seconds, seconds),
        node_share=round(sizing.node_share + (needed_node - sizing.node_share) / timed, 6),
        timed_pods=timed,
    )


def with_node_time(sizing: Sizing, seconds: float) -> Sizing:
    return replace(sizing, node_seconds=_averaged(sizing.node_seconds, seconds))


def with_claim(sizing: Sizing, now: datetime, pods: int) -> Sizing:
    quiet = (now - (sizing.last_claim or now)).total_seconds()
    rush = sizing.rush * fading(quiet, 2 * _longest_refill(sizing) + _REVIEW_SECONDS) + pods
    due = min(filter(None, (sizing.due, now + timedelta(seconds=_period(sizing)))))
    return replace(
        sizing,
        claimed=sizing.claimed + pods,
        rush=round(rush, 3),
        last_claim=now,
        claim_pods=round(sizing.claim_pods + (pods - sizing.claim_pods) / min(sizing.weight + 1, 256), 3),
        due=due,
    )


def with_outcome(sizing: Sizing, now: datetime, pods: int, left: int) -> Sizing:
    """A claim for so many pods left so many available, which is below zero if it was cold."""
    buffer, baseline = sizing.buffer, sizing.baseline
    if (now - sizing.reviewed).total_seconds() < _longest_refill(sizing):
        buffer, baseline = min(buffer, sizing.earlier_buffer), sizing.earlier_baseline
    # A backlog beyond what was claimed of late is an outage, which no buffer is meant to ride out.
    need = max(pods, min(buffer - left, 1.5 * sizing.rush))
    excess = need - baseline
    grade = round(math.copysign(math.sqrt(abs(excess)), excess) * _GRADES_PER_ROOT)
    tail = dict(sizing.tail)
    tail[grade] = round(tail.get(grade, 0.0) + 1, 3)
    credit = min(max(sizing.credit + _AIM * (1 - sizing.goal) - (left < 0), -_MOST_DEBT), _MOST_CREDIT)
    return replace(
        sizing,
        tail=tuple(sorted(tail.items(), reverse=True)[:_MOST_GRADES]),
        weight=round(sizing.weight + 1, 3),
        peak=max(sizing.peak if sizing.tail else 0, round(need)),
        credit=round(credit, 6),
    )


def is_due(sizing: Sizing, now: datetime) -> bool:
    elapsed = (now - sizing.reviewed).total_seconds()
    return elapsed >= _period(sizing) or (sizing.due is not None and sizing.due <= now)


def reviewed(sizing: Sizing, least: int, most: int, now: datetime) -> Sizing:
    """Take in the claims since the last review, and choose a buffer from `least` to `most`."""
    if (seconds := (now - sizing.reviewed).total_seconds()) > 0:
        sizing = _with_rates(_faded(sizing, seconds), seconds, (now - sizing.since).total_seconds())
    slope = sizing.gap_products / sizing.gap_squares if sizing.gap_squares else 1.0
    trust = min(max(2 * slope - 0.8, 0.0), 1.0)  # a small slope is most likely chance
    rate = sizing.long_rate + trust * (sizing.short_rate - sizing.long_rate)
    refill = (sizing.pod_seconds or 0.0) + sizing.node_share * (sizing.node_seconds or 0.0)
    baseline = _baseline(sizing, rate, refill)
    wanted, due = 0, None
    if sizing.tail and sizing.last_claim:
        # The first claims pass a baseline that has yet to learn of them, and must not count twice.
        level = min(baseline + _margin(sizing), max(baseline, sizing.peak))
        # It holds on a little on the way down, lest a pod be deleted and made again each minute.
        wanted = max(1, round(level), min(sizing.buffer, round(level + 0.25)))
        quiet = (now - sizing.last_claim).total_seconds()
        due = now + timedelta(seconds=round(max(_QUIET_REVIEW_SECONDS, quiet / 4)))
    chosen = replace(
        sizing,
        reviewed=max(now, sizing.reviewed),
        due=due,
        buffer=min(max(wanted, least), most),
        baseline=baseline,
        earlier_buffer=sizing.buffer,
        earlier_baseline=sizing.baseline,
    )
    return replace(chosen, reason=_reason(chosen, rate, wanted))


def _faded(sizing: Sizing, seconds: float) -> Sizing:
    kept = fading(seconds, _MEMORY)
    kept = min(kept, _REMEMBERED / (1 - sizing.goal) / max(1.0, sizing.weight))
    tail, above = [], 0.0
    for grade, weight in sizing.tail:
        # No margin is ever taken from further down than this.
        if above <= 6 * (1 - sizing.goal) * sizing.weight and weight * kept >= 0.1:
            tail.append((grade, math.floor(weight * kept * 1e6) / 1e6))
        above += weight
    return replace(sizing, tail=tuple(tail), weight=round(sizing.weight * kept, 3) if tail else 0.0)


def _with_rates(sizing: Sizing, seconds: float, age: float) -> Sizing:
    rate = sizing.claimed / seconds

    def averaged(mean: float, half_life: float) -> float:
        # The divisor keeps the time before the pool was watched from counting as quiet.
        share = (1 - fading(seconds, half_life)) / max(1e-12, 1 - fading(age, half_life))
        return round(mean + share * (rate - mean), 9)

    kept = fading(seconds, _LONG)
    return replace(
        sizing,
        claimed=0,
        short_rate=averaged(sizing.short_rate, _SHORT),
        long_rate=averaged(sizing.long_rate, _LONG),
        # One review old, or a burst that spans two would seem to have been foreseen.
        gap=round(sizing.short_rate - sizing.long_rate, 9),
        gap_products=round(sizing.gap_products * kept + seconds * sizing.gap * (rate - sizing.long_rate), 9),
        gap_squares=round(sizing.gap_squares * kept + seconds * sizing.gap * sizing.gap, 9),
    )


def _baseline(sizing: Sizing, rate: float, refill: float) -> float:
    """One claim, and the others that come during a refill, by the normal approximation to their count."""
    # A spare pod saves fewer claims in a quiet hour, so that is when more of them may be cold.
    lull = min(math.sqrt(sizing.long_rate / rate), 3.0) if rate and sizing.long_rate else 1.0
    deviations = NormalDist().inv_cdf(1 - min((1 - sizing.goal) * lull, 0.5))
    mean = rate * refill
    return round(sizing.claim_pods + mean + deviations * math.sqrt(mean * sizing.claim_pods), 3)


def _margin(sizing: Sizing) -> float:
    allowed = _AIM * (1 - sizing.goal) * sizing.weight * 2 * fading(_DOUBLING - sizing.credit, _DOUBLING)
    above = accumulate(weight for _, weight in sizing.tail)
    passed = (grade for (grade, _), weight in zip(sizing.tail, above, strict=True) if weight > allowed)
    grade = next(passed, sizing.tail[-1][0])
    return grade * abs(grade) / _GRADES_PER_ROOT**2


def _reason(sizing: Sizing, rate: float, wanted: int) -> str:
    if not wanted:
        return "There are no recent claims to go by, so the buffer is bufferMin."
    told = f"Claims take {rate * 60:,.1f} pods a minute."
    if sizing.pod_seconds is not None:
        told += f" A pod starts in {sizing.pod_seconds:,.0f} s."
    if sizing.node_seconds is not None:
        told += (
            f" A node takes {sizing.node_seconds:,.0f} s, and {sizing.node_share:.0%} of pods wait for one."
        )
    told += f" To keep {sizing.goal * 100:g}% of claims warm, that calls for {sizing.baseline:,.0f} spare"
    if more := wanted - round(sizing.baseline):
        told += f", and recent claims for {abs(more):,} {'more' if more > 0 else 'fewer'}"
    told += f", with {-sizing.credit:.0f} cold ones to make up for." if sizing.credit <= -2 else "."
    if wanted != sizing.buffer:
        told += f" {'bufferMax' if wanted > sizing.buffer else 'bufferMin'} holds it at {sizing.buffer:,}."
    return told
