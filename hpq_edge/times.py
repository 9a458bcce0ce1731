"""Times as cameras tag them, as recorders put them in file names, and as people type them.

All are returned as Unix seconds. One that names no zone is local.
"""

import math
import re
import time
from datetime import datetime, timedelta, timezone
from pathlib import PurePath

from hpq_edge.errors import UserError

DAY_SECONDS = 86_400
FIRST_TAGGED_YEAR = 1981  # a clock that was never set says 1904, 1970 or 1980
# Unix seconds from the year 2000 to 2286. A number outside them is a duration, milliseconds or a run-together date.
TYPED_SECONDS = (946_684_800, 10**10)
FIRST_NAMED_SECOND = 1_500_000_000  # in a file's name, a smaller number is more often a counter

_DATE = r"(?P<year>\d{4})[-:/](?P<month>\d\d?)[-:/](?P<day>\d\d?)"
_CLOCK = r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
_WRITTEN = re.compile(rf"{_DATE}(?:(?:T| +){_CLOCK} ?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?)?", re.IGNORECASE)

_NAMED_DATE = r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_./]?(?P<month>[01]\d)[-_./]?(?P<day>[0-3]\d)"
_NAMED_CLOCK = r"(?P<hour>[0-2]\d)[-_.:h]?(?P<minute>[0-5]\d)[-_.:m]?(?P<second>[0-5]\d)"
_NAMED_FRACTION = r"(?:(?:\.|(?=\d)|-(?=\d{6}$))(?P<fraction>\d{3}|\d{6}))?(?!\d)"
# Four digits after a dash are a counter or an ending time, unless a T shows that the name follows ISO 8601.
_NAMED_ZONE = r"(?P<zone>Z|(?(iso)[+-]|\+)(?:0\d|1[0-4])[-:]?(?:00|30|45)(?!\d))?"
_NAMED_HALF = r"(?:[-_ ]?(?P<half>[AP]M(?![a-zA-Z])|[ap]m$))?"
_NAMED_ENDING = rf"{_NAMED_FRACTION}{_NAMED_ZONE}{_NAMED_HALF}[^/]*$"
_DATE_TO_CLOCK = r"(?:(?P<iso>T)|[-_T ]{0,2}|\sat\s)"
_NAMED_FORMS = (
    re.compile(rf"{_NAMED_DATE}{_DATE_TO_CLOCK}{_NAMED_CLOCK}{_NAMED_ENDING}"),
    # An hour of one digit, as in "2024-05-01 at 2.30.00 PM".
    re.compile(
        rf"{_NAMED_DATE}{_DATE_TO_CLOCK}(?<!\d)(?P<hour>\d)[-.:](?P<minute>\d\d)[-.:](?P<second>\d\d){_NAMED_ENDING}"
    ),
    # A folder for each day, as in 2024-05-01/001/dav/12/12.00.00-12.15.00.dav. Six bare digits there may be a counter.
    re.compile(rf"{_NAMED_DATE}/(?:[^/]*/){{0,3}}(?=\d\d\D){_NAMED_CLOCK}(?!\d)[^/]*$"),
    re.compile(rf"{_NAMED_DATE}[-_T ](?P<hour>[0-2]\d)[-.:h](?P<minute>[0-5]\d)(?!\d)[^/]*$"),
)
# Frigate keeps its recordings as 2024-05-01/12/CAMERA/30.00.mp4, always in UTC.
_FRIGATE_FORM = re.compile(rf"{_NAMED_DATE}/(?P<hour>\d\d)/[^/]+/(?P<minute>\d\d)\.(?P<second>\d\d)$")
_NAMED_DAY = re.compile(rf"{_NAMED_DATE}(?!\d)")
_CLOCK_IN_DAY_FOLDER = re.compile(rf"{_NAMED_DATE}/{_NAMED_CLOCK}")
_NAMED_SECONDS = re.compile(r"(?<![\da-zA-Z])(1\d{9})(?:\.?(\d{3,6}))?(?![\da-zA-Z])")


def tagged_time(text: str) -> float | None:
    """The time in an EXIF or container tag, or None if it holds no date with a time of day."""
    match = _WRITTEN.fullmatch(text.strip("\0 "))
    if not match or not match["minute"] or int(match["year"]) < FIRST_TAGGED_YEAR:
        return None
    return _seconds(match)


def named_time(path: PurePath) -> float | None:
    """The time in a name such as ch01_20240501_120000.mp4 or 1714557600.jpg, or None."""
    # Screenshots on a Mac have a narrow space before PM.
    text = "/".join([*path.parent.parts[-6:], path.stem]).replace("\u202f", " ")
    if match := _FRIGATE_FORM.search(text):
        return _seconds(match, "UTC")
    for form in _NAMED_FORMS:
        if (match := form.search(text)) and (seconds := _seconds(match)) is not None:
            return seconds
    if (match := _NAMED_SECONDS.search(path.stem)) and FIRST_NAMED_SECOND < int(match[1]) < time.time() + DAY_SECONDS:
        return float(f"{match[1]}.{match[2] or 0}")
    return None


def untagged_time(path: PurePath, written: float) -> float:
    """When a file with no tag was recorded: by its name, or else `written`, the time at which its writing began."""
    if (named := named_time(path)) is not None:
        return named
    # These names say less, so they count only if the file was written on another day, which shows that it is a copy.
    match = _NAMED_DAY.search(path.name) or _CLOCK_IN_DAY_FOLDER.fullmatch(f"{path.parent.name}/{path.stem}")
    hinted = _seconds(match) if match else None
    if hinted is not None and datetime.fromtimestamp(hinted).date() != datetime.fromtimestamp(written).date():
        return hinted
    return written


def typed_time(text: str) -> float:
    """The time that a person typed. Whatever could mean two things is refused, since `delete` acts on it."""
    text = text.strip()
    if (match := _WRITTEN.fullmatch(text)) and (seconds := _seconds(match)) is not None:
        if match["hour"] and not match["zone"] and time.localtime(seconds).tm_hour != int(match["hour"]):
            raise UserError(f"the clocks skipped {text} when summer time began; give a time before or after that hour.")
        return seconds
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if _is_run_together_date(text):
        raise UserError(f"write {text} with dashes and colons, as in '2026-05-01 14:30'.")
    if number == 0 or math.isinf(number) or TYPED_SECONDS[0] <= number < TYPED_SECONDS[1]:
        return number
    if TYPED_SECONDS[0] <= number / 1000 < TYPED_SECONDS[1]:
        raise UserError(f"{text} looks like milliseconds; give seconds, as in {number // 1000:.0f}.")
    raise UserError(f"{text!r} is no time; give Unix seconds, or a date and time such as '2026-05-01 14:30'.")


def is_whole_day(text: str) -> bool:
    """Whether a typed time is a date with no time of day."""
    match = _WRITTEN.fullmatch(text.strip())
    return bool(match and match["hour"] is None)


def local_time(seconds: float) -> str:
    """A time as the commands print it."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _is_run_together_date(text: str) -> bool:
    forms = {8: ["%Y%m%d"], 10: ["%Y%m%d%H", "%y%m%d%H%M"], 12: ["%Y%m%d%H%M"], 14: ["%Y%m%d%H%M%S"]}
    # Ten digits are Unix seconds too, unless those lie years ahead.
    if not text.isdecimal() or (len(text) == 10 and int(text) < time.time() + 365 * DAY_SECONDS):
        return False
    for form in forms.get(len(text), []):
        try:
            if datetime.strptime(text, form).year >= 2000:
                return True
        except ValueError:
            continue
    return False


def _seconds(match: re.Match[str], zone: str | None = None) -> float | None:
    """None if the matched numbers make no date."""
    parts = match.groupdict()
    year, month, day, hour, minute, second = (
        int(parts.get(name) or 0) for name in ("year", "month", "day", "hour", "minute", "second")
    )
    if parts.get("half") and hour <= 12:
        hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
    try:
        whole = datetime(year, month, day, hour, minute, second, tzinfo=_zone(parts.get("zone", zone))).timestamp()
    except (ValueError, OverflowError):
        return None
    return whole + float(f"0.{parts.get('fraction') or 0}")


def _zone(text: str | None) -> timezone | None:
    if not text:
        return None
    if text[0] not in "+-":
        return timezone.utc
    digits = re.sub("[-:]", "", text[1:])
    offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return timezone(offset if text[0] == "+" else -offset)
