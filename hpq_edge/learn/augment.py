"""Random views of a whole batch at once, on its own device: one resampling and one colour matrix an image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# YIQ is luma and a plane of chroma, in which a change of hue is a rotation.
RGB_TO_YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))
MAX_ASPECT = 4 / 3  # of a crop, either way
FLIP_CHANCE = 0.5
JITTER_CHANCE = 0.8  # that a view's brightness, contrast, saturation and hue change
GREY_CHANCE = 0.5  # that a view loses its colour, at a jitter of 1
MAX_HUE_TURN = math.pi / 2  # at a jitter of 1


def as_input(images: Tensor) -> Tensor:
    """Convert uint8 [N, H, W, 3] to float [N, 3, H, W] in 0 to 1, channels last in memory."""
    return images.permute(0, 3, 1, 2) / 255


def as_pixels(views: Tensor) -> Tensor:
    """Convert back from `as_input`."""
    return (views * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()


class Augment:
    """Makes a random view of each image: crop, flip, brightness, contrast, saturation, hue and grey.

    `crop` is the smallest share of an image that a view shows, and `jitter` the strength of its colour changes.
    It takes square uint8 images, and returns them as `as_input` does.
    """

    def __init__(self, crop: float, jitter: float, device: torch.device) -> None:
        self.crop = crop
        self.jitter = jitter
        self.to_yiq = torch.tensor(RGB_TO_YIQ, device=device)
        self.to_rgb = torch.linalg.inv(self.to_yiq.cpu()).to(device)

    def __call__(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return self._jitter_colours(self._crop_and_flip(as_input(images)))

    def _crop_and_flip(self, images: Tensor) -> Tensor:
        area_draw, aspect_draw, x_draw, y_draw, flip_draw = torch.rand(5, len(images), device=images.device)
        area = self.crop + (1 - self.crop) * area_draw
        aspect = torch.exp(_signed(aspect_draw) * math.log(MAX_ASPECT))
        width = (area * aspect).sqrt().clamp_max(1)
        height = (area / aspect).sqrt().clamp_max(1)

        # In the coordinates of `grid_sample`, the image runs from -1 to 1 each way.
        centre_x = _signed(x_draw) * (1 - width)
        centre_y = _signed(y_draw) * (1 - height)
        signed_width = torch.where(flip_draw < 1 - FLIP_CHANCE, width, -width)
        side = images.shape[-1]
        pixel_centres = (2 * torch.arange(side, device=images.device) + 1) / side - 1
        xs = signed_width[:, None] * pixel_centres + centre_x[:, None]
        ys = height[:, None] * pixel_centres + centre_y[:, None]
        grid = torch.stack(torch.broadcast_tensors(xs[:, None, :], ys[:, :, None]), -1)
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)

    def _jitter_colours(self, images: Tensor) -> Tensor:
        draws = torch.rand(6, len(images), device=images.device)
        is_jittered = draws[4] < JITTER_CHANCE
        is_grey = draws[5] < GREY_CHANCE * self.jitter
        brightness, contrast, saturation, hue = (_signed(draws[:4]) * self.jitter).masked_fill(~is_jittered, 0)

        # Luma stays as it is, while chroma is scaled and turned.
        chroma_gain = (1 + saturation).masked_fill(is_grey, 0)
        angle = hue * MAX_HUE_TURN
        cos, sin = chroma_gain * angle.cos(), chroma_gain * angle.sin()
        zero, one = torch.zeros_like(hue), torch.ones_like(hue)
        in_yiq = torch.stack([one, zero, zero, zero, cos, -sin, zero, sin, cos], 1).view(-1, 3, 3)
        gain = (1 + brightness) * (1 + contrast)
        matrix = self.to_rgb @ in_yiq @ self.to_yiq * gain[:, None, None]

        # The offset makes contrast pivot on the image's mean luma.
        pixels = images.flatten(2)
        mean_luma = pixels.mean(2) @ self.to_yiq[0]
        offset = -contrast * (1 + brightness) * mean_luma
        coloured = torch.baddbmm(offset[:, None, None], matrix, pixels).clamp_(0, 1)
        return coloured.view(images.shape).contiguous(memory_format=torch.channels_last)


def _signed(draws: Tensor) -> Tensor:
    """Stretch draws from 0 to 1 over -1 to 1."""
    return 2 * draws - 1
