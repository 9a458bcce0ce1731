import time
from datetime import datetime
from pathlib import PurePath

import pytest

from hpq_edge.errors import UserError
from hpq_edge.times import named_time, tagged_time, typed_time, untagged_time

NOON = datetime(2024, 5, 1, 12).timestamp()  # local
NOON_UTC = 1714564800


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ch01_20240501_120000.mp4", NOON),
        ("IMG_20240501_120000_001.jpg", NOON),
        ("PXL_20240501_120000250.jpg", NOON + 0.25),
        ("RecM01_20240501_120000_120130_6D28808.mp4", NOON),
        ("NVR_ch1_main_20240501120000_20240501130000.dav", NOON),
        ("192.168.1.64_01_20240501120000123_MOTION.jpg", NOON + 0.123),
        ("2024-05-01_12-00-00-500000.mp4", NOON + 0.5),
        ("2024-05-01T12:00:00Z.ts", NOON_UTC),
        ("Screenshot 2024-05-01 at 01.00.00\u202fPM.png", NOON + 3600),
        ("2024-05-01/001/dav/12/12.00.00-12.15.00[R][0@0][0].dav", NOON),
        ("2024/05/01/12-00-00.mp4", NOON),
        ("door 2024-05-01 12.30.mkv", NOON + 1800),
        ("door-1714564800.250-x7k.jpg", NOON_UTC + 0.25),
        ("1714564800500.jpg", NOON_UTC + 0.5),
        ("k_2024-05-01T14-00-00+0200.mp4", NOON_UTC),
        ("2024-05-01T07:00:00-05:00.mp4", NOON_UTC),
        ("20240501_120000-0100.jpg", NOON),
        ("c_2024-05-01_02-30-00_PM.mp4", NOON + 9000),
        ("cam 2024-05-01 at 2.30.00 pm.mp4", NOON + 9000),
        ("20240501_120000_AMCREST.mp4", NOON),
        ("20240501_120000_am_Tor.mp4", NOON),
        ("2024-05-01/12/front/05.30.mp4", NOON_UTC + 330),
        ("20240501_120000/IMG_0001.jpg", None),
        ("2024-05-01/frame_000123.jpg", None),
        ("2024-05-01/000123.jpg", None),
        ("20241399_120000.mp4", None),
        ("1234567890_f00d.jpg", None),
    ],
)
def test_the_time_in_a_name(name, expected):
    assert named_time(PurePath("/recordings", name)) == expected


def test_a_name_with_only_a_date_overrules_a_later_copys_time():
    path = PurePath("IMG-20240501-WA0001.jpg")
    assert untagged_time(path, NOON) == NOON
    assert untagged_time(path, NOON + 10**6) == datetime(2024, 5, 1).timestamp()


def test_six_digits_in_a_days_folder_are_the_time_of_a_later_copy():
    path = PurePath("/recordings/20240501/120000.mp4")
    assert untagged_time(path, NOON + 5) == NOON + 5
    assert untagged_time(path, NOON + 10**6) == NOON


def test_a_time_that_the_clocks_skipped_is_refused(monkeypatch, request):
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
    time.tzset()
    assert typed_time("2026-03-08 03:10") - typed_time("2026-03-08 01:10") == 3600
    with pytest.raises(UserError, match="summer time"):
        typed_time("2026-03-08 02:30")


@pytest.mark.parametrize("tag", ["1904-01-01T00:00:00Z", "1970-01-01T00:00:00.000000Z", "0000:00:00 00:00:00", "2024"])
def test_a_tag_from_a_clock_that_was_never_set_is_no_time(tag):
    assert tagged_time(tag) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-05-01 12:00", NOON),
        (" 2024/5/1  12:00:00.5", NOON + 0.5),
        ("2024-05-01T14:00:00+02:00", NOON_UTC),
        ("1714564800", NOON_UTC),
        ("9999999999", 9999999999),
        ("0", 0),
    ],
)
def test_typed_times(text, expected):
    assert typed_time(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("202605011430", "20260501143000", "2036050114", "3605011430", "20260501", "2026"),
        *("1714567890000", "3600", "14.30", "14:30", "-3600", "1e18", "nan"),
        *("2026-05-01 14.30", "2026-05-01-14:30", "01/05/2026", "2026-13-01", "yesterday", ""),
    ],
)
def test_a_mistyped_time_is_refused(text):
    with pytest.raises(UserError):
        typed_time(text)
