"""Still images: from a file's bytes to the picture that a viewer shows, at the encoder's size."""

import contextlib
import io
import threading
from collections.abc import Iterable
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps

from hpq_edge.errors import TooLargeError, UserError
from hpq_edge.regions import Region

MAX_PIXELS, LARGE_PIXELS = 120_000_000, 16_000_000
# Only plain raster formats: some of Pillow's others start outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF", "PPM", "JPEG2000", "QOI")

pi_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # `read_image` holds the limit, with a message of its own
IMAGE_SUFFIXES = frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS)
_OPENERS = [name for name in FORMATS if name in Image.OPEN]
_LARGE_ONE_AT_A_TIME = threading.Lock()  # many at once would take gigabytes
Picturelike = str | PathLike[str] | bytes | Image.Image | np.ndarray


class NotAnImageError(UserError):
    """The bytes are in no image format; they may still be a video."""


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 [size, size, 3]
    time: float | None  # of capture, where EXIF gives it


def named_as_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def read_image(source: Path | bytes, size: int, name: str = "A stored image", region: Region | None = None) -> Picture:
    name = str(source) if isinstance(source, Path) else name
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source), formats=_OPENERS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise TooLargeError(f"{name} has more than {MAX_PIXELS // 10**6} megapixels; scale it down first.")
            with _LARGE_ONE_AT_A_TIME if image.width * image.height > LARGE_PIXELS else contextlib.nullcontext():
                time = _capture_time(image)
                if not region:  # a JPEG can be decoded at a half, a quarter or an eighth of its size
                    image.draft(None, (size * 3 // 2,) * 2)
                ImageOps.exif_transpose(image, in_place=True)
                return Picture(scale(_as_rgb(image.crop(region.box(*image.size)) if region else image), size), time)
    except MemoryError as error:
        raise TooLargeError(f"{name} needs more memory than there is; scale it down first.") from error
    except Image.UnidentifiedImageError as error:
        raise NotAnImageError(f"{name} is not an image; use JPEG, PNG, WebP, TIFF, HEIC or the like.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UserError(f"{name} cannot be read ({error}); replace it with a whole, readable image.") from error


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
    if isinstance(image, np.ndarray) and image.shape == (size, size, 3) and image.dtype == np.uint8:
        return image
    if isinstance(image, np.ndarray | Image.Image):
        return scale(upright_rgb(image), size)
    return read_image(image if isinstance(image, bytes) else Path(image), size, "The bytes").pixels


def upright_rgb(image: np.ndarray | Image.Image) -> Image.Image:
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
        white = 1.0 if image.mode == "F" and grey.max() <= 1 else 255.0 if image.mode == "F" else 65535.0
        grey = np.where(grey == image.info.get("transparency"), white, grey)
        image = Image.fromarray((grey * (255 / white)).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _capture_time(image: Image.Image) -> float | None:
    exif = image.getexif().get_ifd(ExifTags.IFD.Exif)
    taken, offset = exif.get(ExifTags.Base.DateTimeOriginal), exif.get(ExifTags.Base.OffsetTimeOriginal, "")
    try:
        return datetime.strptime(f"{taken}{offset}", "%Y:%m:%d %H:%M:%S" + ("%z" if offset else "")).timestamp()
    except (ValueError, OverflowError):
        return None
