"""Recorders' formats, and the times of their frames."""

import av
import numpy as np
import pytest
from PIL import Image

from hpq_device.capture.finite import file_frames, source_frames
from hpq_device.capture.sources import parse_source
from testbed.media import NOON, ffmpeg, modified_at, pictures, write_dav, write_folder, write_video
from tests.needs import needs

pytestmark = needs("ffmpeg")
IMAGES = pictures(30, scene=1, size=128)
TRUE_OFFSETS = np.arange(30) / 10
COPY, HEVC = ("-c", "copy"), ("-c:v", "libx265", "-x265-params", "log-level=none")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Three seconds with B-frames, and no tag."""
    folder = tmp_path_factory.mktemp("clip")
    return ffmpeg("-i", write_video(folder / "plain.mp4", IMAGES, rate=10), "-g", 10, folder / "clip.mp4")


def times_of(path):
    return np.array([frame.time for frame in file_frames(path, 32)])


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *((suffix, COPY) for suffix in ("ts", "M2TS", "3gp", "flv", "asf", "avi", "mkv", "h264")),
        ("264", (*COPY, "-f", "h264")),
        ("h265", HEVC),
        ("hevc", HEVC),
        ("wmv", ()),
    ],
)
def test_a_folder_gives_every_frame_of_each_format_at_the_time_in_its_name(clip, tmp_path, suffix, options):
    ffmpeg("-i", clip, *options, tmp_path / f"ch01_20240501_120000.{suffix}")
    times = [frame.time - NOON for frame in source_frames([parse_source(str(tmp_path))], 32)]
    assert times == pytest.approx(TRUE_OFFSETS, abs=0.002)


def test_a_dahua_file_carries_its_own_time(tmp_path):
    dav = write_dav(tmp_path / "clip.dav", write_video(tmp_path / "clip.mp4", IMAGES, rate=10), NOON, rate=10)
    assert times_of(dav) - NOON == pytest.approx(TRUE_OFFSETS, abs=0.002)


@pytest.mark.parametrize(
    ("name", "tag", "start"),
    [
        ("20200101_000000.mp4", "creation_time=2024-05-01T12:00:00Z", 1714564800),
        ("20200101_000000.mov", "com.apple.quicktime.creationdate=2024-05-01T14:00:00+0200", 1714564800),
        ("20200101_000000.avi", "date=2024-05-01 12:00:00", NOON),
        ("20240501_120000.mkv", "creation_time=1970-01-01T00:00:01Z", NOON),
        ("20240501_120000.mkv", "creation_time=1904-01-01T00:00:00Z", NOON),
    ],
)
def test_a_tag_comes_before_the_name_unless_its_clock_was_never_set(clip, tmp_path, name, tag, start):
    keep_any_tag = ("-movflags", "use_metadata_tags") if name.endswith(".mov") else ()
    assert times_of(ffmpeg("-i", clip, *COPY, *keep_any_tag, "-metadata", tag, tmp_path / name))[0] == start


@pytest.mark.parametrize("name", ["clip.mp4", "clip.h264"])
def test_with_no_tag_and_no_name_a_video_ends_when_it_was_last_written(clip, tmp_path, name):
    times = times_of(modified_at(ffmpeg("-i", clip, *COPY, tmp_path / name), NOON))
    assert times - NOON == pytest.approx(TRUE_OFFSETS - 3, abs=0.002)


def test_a_photo_with_no_exif_has_the_time_in_its_name_or_else_of_its_writing(tmp_path):
    photo = write_folder(tmp_path, IMAGES[:1]) / "0.jpg"
    assert times_of(modified_at(photo, NOON + 5)) == [NOON + 5]
    assert times_of(photo.rename(tmp_path / "IMG_20240501_120000.jpg")) == [NOON]


def test_joined_transport_streams_keep_counting(clip, tmp_path):
    part = ffmpeg("-i", clip, *COPY, tmp_path / "20240501_120000.ts")
    part.write_bytes(part.read_bytes() * 2)
    assert times_of(part) - NOON == pytest.approx(np.arange(60) / 10, abs=0.002)


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_a_one_frame_stream_before_the_video_is_passed_over(clip, tmp_path, suffix):
    cover = write_folder(tmp_path, pictures(1, size=256)) / "0.jpg"
    streams = ("-map", 0, "-map", 1, "-disposition:v:0", "default", "-disposition:v:1", 0)
    assert len(times_of(ffmpeg("-i", cover, "-i", clip, *streams, *COPY, tmp_path / f"both.{suffix}"))) == 30


def test_mjpeg_is_a_video_and_mpo_a_photo(clip, tmp_path):
    ffmpeg("-i", clip, tmp_path / "a.mjpeg")
    Image.fromarray(IMAGES[0]).save(
        tmp_path / "b.MPO", "MPO", save_all=True, append_images=[Image.fromarray(IMAGES[1])]
    )
    assert [frame.is_photo for frame in source_frames([parse_source(str(tmp_path))], 32)] == [False] * 30 + [True]


@pytest.mark.skipif(av.__version__.startswith("17"), reason="needs PyAV 18, which Python 3.10 cannot have")
@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"], ids=["PQ", "HLG"])
def test_hdr_video_is_tone_mapped(clip, tmp_path, transfer):
    convert = f"zscale=tin=bt709:pin=bt709:min=170m:t={transfer}:p=bt2020:m=2020_ncl:npl=203,format=yuv420p10le"
    colours = ("-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc")
    hdr = ffmpeg("-i", clip, "-frames:v", 2, "-vf", convert, *colours, tmp_path / "hdr.mp4")
    got, wanted = (next(file_frames(path, 64)).pixels.astype(int) for path in (hdr, clip))
    assert np.abs(got - wanted).mean() < 8
