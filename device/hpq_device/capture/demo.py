"""Four scenes that the program draws itself, so that it runs with no camera and no data."""

import itertools
import random
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, ImageDraw

from hpq_edge.images import scale

FPS = 30
SCENE_FRAMES = 450
SIDE = 256
Colour = tuple[int, int, int]
Pen = ImageDraw.ImageDraw


def _colour(rng: random.Random) -> Colour:
    return (rng.randrange(30, 256), rng.randrange(30, 256), rng.randrange(30, 256))


def _passing(tick: int, lane: int, speed: float, gap: int) -> Iterator[tuple[int, random.Random]]:
    """The places of things that cross the picture, each with a generator that gives it the same looks throughout."""
    travelled = tick * speed
    for number in range(int(travelled // gap) - SIDE // gap - 2, int(travelled // gap) + 2):
        yield round(travelled) - number * gap, random.Random(number * 31 + lane)


def _belt(pen: Pen, tick: int) -> None:
    pen.rectangle((0, 0, SIDE, SIDE), fill=(200, 200, 195))
    for x in range(0, SIDE, 32):
        for top in (40, 196):
            pen.rectangle((x, top, x + 32, top + 20), fill=(240, 200, 0))
            pen.polygon([(x, top + 20), (x + 12, top), (x + 26, top), (x + 14, top + 20)], fill="black")
    pen.rectangle((0, 60, SIDE, 196), fill=(45, 45, 50))
    for x, rng in _passing(tick, 0, 4, 150):
        width, top = rng.randrange(40, 90), rng.randrange(68, 120)
        pen.rectangle((x - width, top, x, top + rng.randrange(40, 70)), fill=_colour(rng), outline="black")
        pen.rectangle((x - width + 6, top + 6, x - width + 28, top + 20), fill="white")


def _road(pen: Pen, tick: int) -> None:
    pen.rectangle((0, 0, SIDE, 90), fill=(150, 200, 245))
    pen.rectangle((0, 90, SIDE, SIDE), fill=(70, 140, 60))
    for x in range(10, SIDE, 48):
        pen.rectangle((x, 30 + x % 35, x + 36, 110), fill=(170, 110 + x // 4, 90))
        for row, column in itertools.product(range(36 + x % 35, 100, 14), (5, 21)):
            pen.rectangle((x + column, row, x + column + 9, row + 8), fill=(235, 240, 250))
    pen.rectangle((0, 135, SIDE, 235), fill=(85, 85, 90))
    for x in range(0, SIDE, 40):
        pen.line((x, 185, x + 20, 185), fill="white", width=3)
    for lane, y in ((1, 150), (2, 200)):
        for place, rng in _passing(tick, lane, 3 + lane, 260):
            x, paint = place if lane == 1 else SIDE - place, _colour(rng)
            pen.rounded_rectangle((x - 20, y - 14, x + 20, y + 4), 6, fill=(190, 220, 240), outline=paint, width=3)
            pen.rounded_rectangle((x - 38, y, x + 38, y + 18), 6, fill=paint)
            for wheel in (-22, 22):
                pen.ellipse((x + wheel - 8, y + 10, x + wheel + 8, y + 26), fill="black")


def _tank(pen: Pen, tick: int) -> None:
    for y in range(0, SIDE, 8):
        pen.rectangle((0, y, SIDE, y + 8), fill=(10, 150 - y // 3, 210 - y // 3))
    rng = random.Random(3)
    for _ in range(40):
        x = rng.randrange(SIDE)
        pen.line(
            (x, SIDE, x + rng.randrange(-25, 25), rng.randrange(120, 220)),
            fill=(20, rng.randrange(120, 220), 60),
            width=4,
        )
    for lane in (3, 4, 5):
        for x, rng in _passing(tick, lane, lane - 1.5, 210):
            y, length, scales = rng.randrange(25, 190), rng.randrange(16, 32), _colour(rng)
            pen.polygon([(x - length + 6, y), (x - length - 16, y - 13), (x - length - 16, y + 13)], fill=scales)
            pen.ellipse((x - length, y - length / 2, x + length, y + length / 2), fill=scales)
            pen.ellipse((x + length - 12, y - 5, x + length - 6, y + 1), fill="black")


def _night_sky(pen: Pen, tick: int) -> None:
    pen.rectangle((0, 0, SIDE, SIDE), fill=(8, 8, 30))
    rng = random.Random(4)
    for _ in range(120):
        x, y, radius = rng.randrange(SIDE), rng.randrange(SIDE), rng.choice((1, 1, 2))
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=(250, 250, 220))
    pen.ellipse((150, 25, 225, 100), fill=(235, 235, 215))
    for place, rng in _passing(tick, 6, 2.5, 140):
        x, y, radius = rng.randrange(20, 200), SIDE - place, rng.randrange(10, 22)
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=_colour(rng))
        pen.line((x, y + radius, x, y + 3 * radius), fill="white")


SCENES: tuple[Callable[[Pen, int], None], ...] = (_belt, _road, _tank, _night_sky)
ONE_TOUR = SCENE_FRAMES * len(SCENES)


def draw(tick: int) -> Image.Image:
    """The picture at that tick. The scenes come round again, with other things passing through."""
    picture = Image.new("RGB", (SIDE, SIDE))
    SCENES[tick // SCENE_FRAMES % len(SCENES)](ImageDraw.Draw(picture), tick)
    return picture


def pictures(size: int, count: int, start: int = 0, step: int = 1) -> list[np.ndarray]:
    """Drawn pictures, for work that needs some and has none of the site's."""
    return [scale(draw(start + number * step), size) for number in range(count)]
