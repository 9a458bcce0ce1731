import io
import subprocess
import sys
from datetime import datetime

import numpy as np
import pytest
from PIL import ExifTags, Image

from hpq_edge import images
from hpq_edge.errors import TooLargeError, UserError
from hpq_edge.images import read_image
from testbed.media import pictures

PICTURE = pictures(1, scene=1)[0]
GREY = np.asarray(Image.fromarray(PICTURE).convert("L"))


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def difference(file, expected):
    return np.abs(read_image(file, 64).pixels.astype(int) - expected).mean()


def test_a_rotated_photo_is_upright_and_has_its_time():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.IFD.Exif] = {0x9003: "2024:05:01 12:00:00", 0x9011: "+02:00"}
    file = saved(Image.fromarray(np.rot90(PICTURE)), "JPEG", quality=100, subsampling=0, exif=exif)
    assert difference(file, PICTURE) < 2
    assert read_image(file, 64).time == 1714557600


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bit_grey_is_scaled_not_clipped(kind):
    assert difference(saved(Image.fromarray(GREY.astype(np.uint16) * 257), kind), GREY[..., None]) == 0


def test_cmyk_and_transparency():
    assert difference(saved(Image.fromarray(PICTURE).convert("CMYK"), "JPEG", quality=100), PICTURE) < 2
    assert difference(saved(Image.fromarray(np.dstack([PICTURE, 0 * GREY]))), 255) == 0


@pytest.mark.parametrize("file", [b"", b"hello", saved(Image.fromarray(PICTURE), "JPEG")[:900]])
def test_what_is_not_a_whole_image_is_refused(file):
    with pytest.raises(UserError):
        read_image(file, 64)


def test_too_many_pixels_are_refused_before_decoding():
    side = int(images.MAX_PIXELS**0.5) + 1
    with pytest.raises(TooLargeError):
        read_image(b"P5 %d %d 255 " % (side, side), 64)


def test_every_odd_real_image_opens_and_all_orientations_agree(shared_data):
    opened = {path: read_image(path, 32).pixels.astype(int) for path in (shared_data / "odd").glob("*/*")}
    upright = opened[shared_data / "odd/exif/Landscape_1.jpg"]
    assert all(np.abs(pixels - upright).mean() < 3 for path, pixels in opened.items() if path.parent.name == "exif")


ORIGINAL, DIGITIZED, CHANGED, OFFSET, SUBSECONDS = 0x9003, 0x9004, 0x0132, 0x9011, 0x9291


@pytest.mark.parametrize(
    ("tags", "fraction"),
    [
        ({ORIGINAL: "2024:05:01 12:00:00", OFFSET: "   :  "}, 0),
        ({ORIGINAL: "2024:05:01 12:00:00\0"}, 0),
        ({ORIGINAL: "2024:05:01 12:00:00 ", SUBSECONDS: "25 "}, 0.25),
        ({ORIGINAL: "2024-05-01 12:00:00"}, 0),
        ({ORIGINAL: "2024-05-01T12:00:00"}, 0),
        ({ORIGINAL: "    :  :     :  :  ", DIGITIZED: "2024:05:01 12:00:00"}, 0),
        ({CHANGED: "2024:05:01 12:00:00"}, 0),
    ],
)
def test_the_capture_time_as_cameras_really_write_it(tags, fraction):
    exif = Image.Exif()
    exif.update(tags if CHANGED in tags else {ExifTags.IFD.Exif: tags})
    file = saved(Image.fromarray(PICTURE), "JPEG", exif=exif)
    assert read_image(file, 64).time == datetime(2024, 5, 1, 12).timestamp() + fraction


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_lacks_only_its_end_marker_is_read_and_one_that_lacks_more_is_not(progressive):
    file = saved(Image.fromarray(PICTURE), "JPEG", progressive=progressive)
    assert difference(file[:-2], read_image(file, 64).pixels) == 0
    with pytest.raises(UserError, match="truncated"):
        read_image(file[:-60], 64)


def test_importing_changes_nothing_of_pillows():
    settings = "(Image.MAX_IMAGE_PIXELS, dict(Image.OPEN))"
    script = f"from PIL import Image; before = {settings}; import hpq_server.client; assert before == {settings}"
    subprocess.run([sys.executable, "-c", script], check=True)
