"""Dates as people type them."""

import math
import re
from datetime import date, datetime, time, timedelta, tzinfo

# Narrower than `fromisoformat`, which would take the offset in "2025-01-13+02:00" for a time.
_ISO = re.compile(
    r"(?P<day>\d{4}-?\d\d-?\d\d)"
    r"(?:[T ](?P<time>\d\d:?\d\d(?::?\d\d(?:[.,]\d+)?)?)(?P<zone>Z| ?[-+ ]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)", re.ASCII)
_CLOCK = re.compile(
    r"(?:T|,?\s+)(\d\d?)((?::\d\d){1,2}|(?=\s*[AP]\.?M))(?:\s*([AP])\.?M\.?)?", re.ASCII | re.I
)
_YEAR_LAST = re.compile(r"\d\d?[-/.] ?\d\d?[-/.] ?\d{2,4}\b", re.ASCII)


def parse_iso(text: str, zone: tzinfo) -> tuple[datetime, bool]:
    """Return the moment, and whether it was a bare date. Raises ValueError."""
    match = _ISO.fullmatch(text.upper())
    if not match:
        raise ValueError(text)
    # An unencoded + arrives as a space.
    offset = re.sub(r"^(?=\d)", "+", (match["zone"] or "").strip())
    parsed = datetime.fromisoformat(f"{match['day']}T{match['time'] or '00:00'}{offset}")
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=zone), not match["time"]


def parse_bound(text: str, zone: tzinfo, is_end: bool) -> int:
    """Return an inclusive bound in epoch seconds. A bare date is a whole day in `zone`."""
    text = text.strip()
    if _YEAR_LAST.match(text):
        raise ValueError("is ambiguous: day and month could be swapped. Write it as 2026-03-04.")
    if day := _YEAR_FIRST.match(text):
        text = f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}{_iso_time(text[day.end() :])}"
    try:
        moment, is_bare = parse_iso(text, zone)
        if not 1900 <= moment.year <= 9000:
            raise ValueError(text)
    except ValueError:
        raise ValueError("is not a date. Write 2026-03-04, or 2026-03-04 09:30.") from None
    if is_bare and is_end:
        return start_of_day(moment.date() + timedelta(1), zone) - 1
    return (math.floor if is_end else math.ceil)(moment.timestamp())


def _iso_time(text: str) -> str:
    """Rewrite what follows a date, such as " 9:30 pm UTC", in ISO 8601 where that is possible."""
    text = re.sub(r"(?i)\s*(UTC|GMT)$", "Z", re.sub(r"\s+", " ", text))
    clock = _CLOCK.match(text)
    if not clock or (clock[3] and not 1 <= int(clock[1]) <= 12):
        return text
    hour = int(clock[1])
    if clock[3]:
        hour = hour % 12 + 12 if clock[3] in "Pp" else hour % 12
    return f"T{hour:02}{clock[2] or ':00'}{text[clock.end() :]}"


def start_of_day(day: date, zone: tzinfo) -> int:
    return int(datetime.combine(day, time(), zone).timestamp())
