"""Random views: which part of an image they show, and how their colours change."""

import pytest
import torch

from hpq_edge.learn.augment import GREY_CHANCE, JITTER_CHANCE, MAX_ASPECT, Augment, as_input

CPU = torch.device("cpu")
SIDE = 32
VIEWS = 500


def crops(smallest_area):
    """Return the left, right, top and bottom edges of many views, as shares of the image's side.

    The image's red is its column and its green is its row, so a view's colours say where it came from.
    A flipped view's left edge is greater than its right.
    """
    torch.manual_seed(0)
    rows, columns = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    image = torch.stack([columns, rows, torch.zeros_like(rows)], -1).to(torch.uint8)
    views = Augment(smallest_area, jitter=0, device=CPU)(image.expand(VIEWS, -1, -1, -1))
    positions = (255 * views + 0.5) / SIDE

    def edges(line):
        """Extend the line from its second and its last but one pixel, as the outermost may touch the border."""
        step = (line[:, -2] - line[:, 1]) / (SIDE - 3)
        return line[:, 1] - 1.5 * step, line[:, -2] + 1.5 * step

    return *edges(positions[:, 0, SIDE // 2, :]), *edges(positions[:, 1, :, SIDE // 2])


def test_views_show_from_the_smallest_area_to_nearly_the_whole_image():
    left, right, top, bottom = crops(smallest_area=0.3)
    width, height = (right - left).abs(), bottom - top
    assert (width * height).min() == pytest.approx(0.3, abs=0.02)
    assert (width * height).max() > 0.95
    assert (width / height).max() == pytest.approx(MAX_ASPECT, abs=0.02)
    assert (height / width).max() == pytest.approx(MAX_ASPECT, abs=0.02)


def test_views_lie_all_over_the_image_and_never_outside_it():
    left, right, top, bottom = crops(smallest_area=0.3)
    edges = torch.stack([left, right, top, bottom])
    assert edges.min() > -1e-3
    assert edges.max() < 1 + 1e-3
    for centres in ((left + right) / 2, (top + bottom) / 2):
        assert centres.min() < 0.35
        assert centres.max() > 0.65


def test_half_of_the_views_are_mirrored_and_none_is_upside_down():
    left, right, top, bottom = crops(smallest_area=0.3)
    assert (left > right).float().mean() == pytest.approx(0.5, abs=0.07)
    assert (top < bottom).all()


def test_colours_change_only_with_jitter():
    torch.manual_seed(0)
    images = torch.tensor([200, 40, 90], dtype=torch.uint8).expand(VIEWS, 4, 4, 3)
    torch.testing.assert_close(Augment(1, 0, CPU)(images), as_input(images), atol=1e-4, rtol=0)

    colours = Augment(1, 0.4, CPU)(images)[:, :, 0, 0]
    is_grey = colours.std(1) < 1e-3
    is_changed = (colours - as_input(images)[:, :, 0, 0]).abs().amax(1) > 1e-3
    assert is_grey.float().mean() == pytest.approx(0.4 * GREY_CHANCE, abs=0.06)
    assert is_changed[~is_grey].float().mean() == pytest.approx(JITTER_CHANCE, abs=0.06)
