"""Image files: from a file's bytes to the picture that a viewer shows, at the encoder's size."""

import contextlib
import errno
import functools
import io
import threading
from collections.abc import Iterable
from os import PathLike
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple, cast

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps

from hpq_edge.errors import TooLargeError, UserError
from hpq_edge.regions import Region
from hpq_edge.times import tagged_time

MAX_PIXELS = 120_000_000
LARGE_PIXELS = 16_000_000  # larger images are decoded one at a time, since many at once would take gigabytes
# Only plain raster formats: some of Pillow's others start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000", "QOI")
IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .tif .tiff .bmp .gif .heic .heics .heif .heifs .hif "  # noqa: SIM905
    ".avif .avifs .ppm .pgm .pbm .pnm .pfm .jp2 .j2k .j2c .jpc .jpf .jpx .qoi".split()
)
JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_LARGE_ONE_AT_A_TIME = threading.Lock()
Picturelike = str | PathLike[str] | bytes | Image.Image | np.ndarray


class NotAnImageError(UserError):
    """The bytes are in no image format; they may still be a video."""


class Picture(NamedTuple):
    """A decoded image."""

    pixels: np.ndarray  # uint8 [size, size, 3]
    time: float | None  # of capture, where EXIF gives it
    whole_size: tuple[int, int]  # the upright image's width and height, before any cut or scaling


def named_as_image(path: PurePath) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_image(source: Path | bytes, size: int, name: str = "A stored image", region: Region | None = None) -> Picture:
    """Decodes a file, turns it upright, cuts the region out and scales it. Errors call bytes by `name`."""
    name = str(source) if isinstance(source, Path) else name
    try:
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            try:
                return _decode(file, size, region)
            except OSError as error:
                if "truncated" in str(error) and (picture := _decode_unfinished_jpeg(file, size, region)):
                    return picture
                raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise TooLargeError(f"{name} has more than {MAX_PIXELS // 10**6} megapixels; scale it down first.") from error
    except MemoryError as error:
        raise TooLargeError(f"{name} needs more memory than there is; scale it down first.") from error
    except Image.UnidentifiedImageError as error:
        raise NotAnImageError(f"{name} is not an image; use JPEG, PNG, WebP, TIFF, HEIC or the like.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):  # not the image's fault
            raise
        raise UserError(f"{name} cannot be read ({error}); replace it with a whole, readable image.") from error


def _open(file: BinaryIO) -> Image.Image:
    """HEIF is opened directly, since registering its plugin would change Pillow for the user's whole process."""
    try:
        return Image.open(file, formats=_known_formats())
    except Image.UnidentifiedImageError:
        file.seek(0)
        if not pi_heif.is_supported(file.read(32)):
            raise
        file.seek(0)
        return pi_heif.HeifImageFile(file)


@functools.cache
def _known_formats() -> list[str]:
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


def _decode(file: BinaryIO, size: int, region: Region | None) -> Picture:
    with _open(file) as image:
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise Image.DecompressionBombError
        with _LARGE_ONE_AT_A_TIME if width * height > LARGE_PIXELS else contextlib.nullcontext():
            time = _capture_time(image.getexif())
            if not region:  # a JPEG can be decoded at a half, a quarter or an eighth of its size
                image.draft(None, (size * 3 // 2,) * 2)
            stored_size = image.size
            ImageOps.exif_transpose(image, in_place=True)
            whole_size = (width, height) if image.size == stored_size else (height, width)
            part = image.crop(region.box(*image.size)) if region else image
            return Picture(scale(_as_rgb(part), size), time, whole_size)


def _decode_unfinished_jpeg(file: BinaryIO, size: int, region: Region | None) -> Picture | None:
    """The picture of a JPEG that lacks only its end marker, as some cameras write them.

    Given the marker, a decoder makes up whatever is missing. So the picture is whole only if made-up bytes before
    the marker change nothing.
    """
    file.seek(0)
    content = file.read()
    if not content.startswith(JPEG_START):
        return None
    plain, padded = (_decode(io.BytesIO(content + end), size, region) for end in (JPEG_END, b"\xa5" * 256 + JPEG_END))
    return plain if np.array_equal(plain.pixels, padded.pixels) else None


def each_of(images: Picturelike | Iterable[Picturelike]) -> Iterable[Picturelike]:
    """One image as a list of one. An array of three dimensions is one image, and one of four is several."""
    single = isinstance(images, str | bytes | io.IOBase) or not isinstance(images, Iterable)
    for image in cast(Iterable[object], [images] if single or getattr(images, "ndim", 4) < 4 else images):
        if isinstance(image, io.BufferedIOBase):
            image = image.read()
        if not isinstance(image, str | bytes | PathLike | Image.Image | np.ndarray):
            raise UserError(f"A {type(image).__name__} is no image; give a path, bytes, a Pillow image or an array.")
        yield image


def pixels_of(image: Picturelike, size: int) -> np.ndarray:
    """Any form of image, as the encoder takes it."""
    if isinstance(image, np.ndarray) and image.shape == (size, size, 3) and image.dtype == np.uint8:
        return image
    if isinstance(image, np.ndarray | Image.Image):
        return scale(upright_rgb(image), size)
    return read_image(image if isinstance(image, bytes) else Path(image), size, "The bytes").pixels


def upright_rgb(image: np.ndarray | Image.Image) -> Image.Image:
    """An array or a Pillow image, as a viewer shows it."""
    if isinstance(image, Image.Image):
        return _as_rgb(ImageOps.exif_transpose(image))
    if image.dtype != np.uint8 or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (3, 4))):
        raise UserError(f"An array of {image.dtype} {list(image.shape)} is no image; give uint8 [height, width, 3].")
    return _as_rgb(Image.fromarray(image))


def scale(image: Image.Image | np.ndarray, size: int) -> np.ndarray:
    """The reference scaling: the whole picture, bilinear, with no crop."""
    if isinstance(image, np.ndarray):
        if image.shape[:2] == (size, size):
            return image
        image = Image.fromarray(image)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def to_jpeg(pixels: np.ndarray, quality: int = 95) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=0 if quality >= 90 else 2)
    return buffer.getvalue()


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to white
        grey = np.asarray(image, dtype=np.float32)
        white = 65535.0
        if image.mode == "F":
            white = 1.0 if grey.max() <= 1 else 255.0
        grey = np.where(grey == image.info.get("transparency"), white, grey)
        image = Image.fromarray((grey * (255 / white)).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _capture_time(exif: Image.Exif) -> float | None:
    """The first of EXIF's three times that is filled in: of the exposure, of digitising, and of the last change."""
    if not exif:
        return None
    tags, names = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}, ExifTags.Base
    for fields in (
        (names.DateTimeOriginal, names.SubsecTimeOriginal, names.OffsetTimeOriginal),
        (names.DateTimeDigitized, names.SubsecTimeDigitized, names.OffsetTimeDigitized),
        (names.DateTime, names.SubsecTime, names.OffsetTime),
    ):
        clock, fraction, zone = (str(tags.get(field, "")).strip("\0 ") for field in fields)
        if (seconds := tagged_time(clock + zone) or tagged_time(clock)) is not None:  # the zone may be blank
            return seconds + (float(f"0.{fraction}") if fraction.isdecimal() and seconds % 1 == 0 else 0)
    return None
