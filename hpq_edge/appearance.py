"""Measures of a picture that need no model, so that no change of generation alters them.

They work on cells: a picture's mean colours on a coarse grid. All but `cells_of` take a batch, [N, side, side, 3].
"""

import functools

import numpy as np

from hpq_edge.retrieval import unit
from hpq_edge.sketches import sketch

CELLS = 32  # each way; averaging over a cell removes sensor noise
MIN_CONTRAST = 2.0  # grey levels between the coarse parts of a picture; with less it is blank
BLACK, MIN_CONTRAST_IN_BLACK = 16.0, 6.0  # a picture darker than this needs more, since its sensor's gain is high
NIGHT_BRIGHTNESS, NIGHT_COLOUR = 30.0, 0.003  # under either, it is night
SKETCH_FLOOR = 15.0  # grey levels; without it, a flat picture's noise would pass for its content
DUPLICATE_COSINE = 0.997  # between pixel sketches


def cells_of(pixels: np.ndarray) -> np.ndarray:
    """One picture's cells."""
    return _means(pixels[None], len(pixels) // CELLS, np.uint16)[0]


def blank(cells: np.ndarray) -> np.ndarray:
    """True for a covered lens, a flash, or sensor noise in the dark."""
    coarse = _coarse(cells, 8).reshape(len(cells), -1, 3)
    return coarse.std(1).max(1) < np.where(coarse.mean((1, 2)) < BLACK, MIN_CONTRAST_IN_BLACK, MIN_CONTRAST)


def layout(cells: np.ndarray) -> np.ndarray:
    """Unit vectors of where the edges are. One view gives a high cosine whatever its exposure, and two give about 0."""
    grey = cells @ np.full(3, 1 / 3, np.float32)
    slopes = np.stack([grey[:, 1:, 1:] - grey[:, 1:, :-1], grey[:, 1:, 1:] - grey[:, :-1, 1:]], 1)
    steepness = np.hypot(slopes[:, :1], slopes[:, 1:])
    # Weak and strong edges then count nearly alike, while noise on a flat part stays small.
    slopes /= steepness + steepness.mean((2, 3), keepdims=True) / 2 + 0.5
    return unit((slopes - slopes.mean((2, 3), keepdims=True)).reshape(len(cells), -1))


def detail(cells: np.ndarray) -> np.ndarray:
    """How strong the edges are for the picture's brightness. Fog and fades lower it; exposure does not."""
    green = cells[..., 1] + 1
    return (np.abs(np.diff(green, axis=1)) + 0.1).mean((1, 2)) / green.mean((1, 2))


def daylight(cells: np.ndarray) -> np.ndarray:
    """Under 1 for a picture that is dark, or of one hue as under infrared."""
    coarse = _coarse(cells, 8).reshape(len(cells), -1, 3) + 1e-3
    grey = coarse.mean(2, keepdims=True)
    brightness = grey.mean((1, 2))
    tint = coarse.sum(1, keepdims=True) / grey.sum(1, keepdims=True)
    colour = np.abs(coarse - grey * tint).mean((1, 2)) / brightness
    return np.minimum(brightness / NIGHT_BRIGHTNESS, colour / NIGHT_COLOUR)


def pixel_sketch(cells: np.ndarray) -> np.ndarray:
    """Short unit vectors that are nearly equal for near-duplicates, whatever their exposure."""
    coarse = _coarse(cells, 16).reshape(len(cells), -1, 3)
    centred = (coarse - coarse.mean(1, keepdims=True)).reshape(len(cells), -1)
    floor = np.full((len(cells), 1), SKETCH_FLOOR * centred.shape[1] ** 0.5, np.float32)
    return sketch(np.hstack([centred, floor]))


def _coarse(cells: np.ndarray, side: int) -> np.ndarray:
    return _means(cells, cells.shape[1] // side, np.float32)


def _means(images: np.ndarray, step: int, total_type: type) -> np.ndarray:
    """The mean of each square of `step` pixels. Adding slices is several times quicker than NumPy's mean."""
    side = images.shape[1] // step
    rows: np.ndarray = images[:, 0 : side * step : step].astype(total_type)
    for offset in range(1, step):
        rows += images[:, offset : side * step : step]
    columns = rows[:, :, : side * step].reshape(-1, step * 3).astype(np.float32, copy=False)
    return (columns @ _channel_averager(step)).reshape(len(images), side, side, 3)


@functools.cache
def _channel_averager(step: int) -> np.ndarray:
    return np.tile(np.eye(3, dtype=np.float32) / step**2, (step, 1))
