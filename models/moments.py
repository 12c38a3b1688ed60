"""Times as people type them: RFC 3339, a plain date, or an age such as 2h."""

import re
from datetime import UTC, date, datetime, timedelta, timezone

_EXPECTED = "a time such as 2026-03-01T09:30:00Z, a date such as 2026-03-01, or an age such as 2h"
_MAX_LENGTH = 100
_FLAGS = re.ASCII | re.IGNORECASE | re.VERBOSE

_TIME = re.compile(
    r"""
    (?P<year>\d{4}) [-/.] (?P<month>\d\d?) [-/.] (?P<day>\d\d?)
    (?: [t_\ ] (?P<hour>\d\d?) : (?P<minute>\d\d) (?: : (?P<second>\d\d) (?: [.,] (?P<fraction>\d+) )? )?
        (?P<zone>
            \ ? (?: z | utc | gmt )
            # The "+" of an offset arrives as a space when a URL did not escape it.
          | (?: \ ? (?P<sign>[-+]) | \ ) (?P<zone_hours>\d\d) (?: :? (?P<zone_minutes>[0-5]\d) )? (?: \ utc )?
        )?
        (?: \ ? (?P<word>[a-z]+) )?
    )?
    """,
    _FLAGS,
)
_YEAR_LAST = re.compile(r"\d\d? [-/.] \d\d? [-/.] \d{2,4} \b .*", _FLAGS)
_AGE_PART = re.compile(r"(\d+ (?:\.\d+)?) \ ? ([a-z]+) \ ?", _FLAGS)
_AGE = re.compile(rf"-? (?P<parts> (?:{_AGE_PART.pattern})+? ) (?:\b ago)?", _FLAGS)
_UNIT_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "w week weeks",
    }.items()
    for name in names.split()
}


def parse_moment(text: str, now: datetime) -> datetime:
    """A time in UTC. A plain date is its midnight in UTC. Raises ValueError, with a message for people."""
    return _parse(text, now, _EXPECTED)


def parse_at(text: str, now: datetime) -> int | datetime:
    """A revision, or whatever `parse_moment` takes."""
    if re.fullmatch(r"[0-9]{1,18}", text.strip()):
        return int(text)
    return _parse(text, now, f"a revision, {_EXPECTED}")


def is_age(text: str) -> bool:
    """Whether the time that the text stands for depends on when it is read."""
    text = " ".join(text.split())
    return text.lower() == "now" or (len(text) <= _MAX_LENGTH and _AGE.fullmatch(text) is not None)


def _parse(text: str, now: datetime, expected: str) -> datetime:
    text = " ".join(text.split())
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"expected {expected}")
    if text.lower() == "now":
        return now.astimezone(UTC)
    try:
        if time := _TIME.fullmatch(text):
            return _time(time).astimezone(UTC)
        if age := _AGE.fullmatch(text):
            return now.astimezone(UTC) - _age(age["parts"])
    except OverflowError:
        raise ValueError("the time must lie between the years 1 and 9999") from None
    if _YEAR_LAST.fullmatch(text):
        raise ValueError("write the year first, as in 2026-03-01, since day and month could be either way")
    if text.isdigit():
        raise ValueError(f"a number alone has no unit; expected {expected}")
    raise ValueError(f"expected {expected}")


def _time(found: re.Match[str]) -> datetime:
    if found["word"]:
        raise ValueError(f"{found['word']} is not understood; use 24 hours, then Z or an offset like +02:00")
    if found["hour"] and not found["zone"]:
        raise ValueError("the time has no zone; add Z for UTC, or an offset such as +02:00")
    year, month, day, hour, minute, second, zone_hours, zone_minutes = (
        int(found[part] or 0)
        for part in ("year", "month", "day", "hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    if zone_hours > 23:
        raise ValueError("an offset must be less than 24 hours")
    offset = timedelta(hours=zone_hours, minutes=zone_minutes) * (-1 if found["sign"] == "-" else 1)
    microsecond = int((found["fraction"] or "").ljust(6, "0")[:6])
    leap = second == 60  # RFC 3339 allows it
    try:
        time = datetime(year, month, day, hour, minute, second - leap, microsecond, timezone(offset))
    except ValueError as error:
        raise ValueError(f"there is no such time: {error}") from None
    return time + timedelta(seconds=leap)


def _age(text: str) -> timedelta:
    seconds = 0.0
    for amount, unit in _AGE_PART.findall(text):
        if unit == "M" and text == f"{amount}M":
            raise ValueError("M could be minutes or months; write m for minutes, or days as in 30d")
        if unit.lower() not in _UNIT_SECONDS:
            raise ValueError(f"{unit} is not a unit of an age; use s, m, h, d or w, as in 1h30m")
        seconds += float(amount) * _UNIT_SECONDS[unit.lower()]
    return timedelta(seconds=seconds)


def instant(value: object) -> datetime:
    """An RFC 3339 time, in UTC."""
    try:
        moment = datetime.fromisoformat(str(value).upper()) if isinstance(value, str | date) else None
        if moment and moment.tzinfo:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError("must be a time with its zone, such as 2030-01-31T12:00:00Z")
