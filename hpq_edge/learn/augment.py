"""Random views of a whole batch at once, on its own device: one resampling and one colour matrix an image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

RGB_TO_YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))
JITTER_CHANCE = 0.8


def as_input(images: Tensor) -> Tensor:
    """uint8 [N, H, W, 3] to float [N, 3, H, W] in 0 to 1, channels last in memory."""
    return images.permute(0, 3, 1, 2) / 255


def as_pixels(views: Tensor) -> Tensor:
    return (views * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()


class Augment:
    """Crop, flip, brightness, contrast, saturation, hue and grey."""

    def __init__(self, crop: float, jitter: float, device: torch.device) -> None:
        self.crop, self.jitter = crop, jitter
        self.to_yiq = torch.tensor(RGB_TO_YIQ, device=device)
        self.to_rgb = torch.linalg.inv(self.to_yiq.cpu()).to(device)

    def __call__(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return self._recolour(self._reframe(as_input(images)))

    def _reframe(self, images: Tensor) -> Tensor:
        area, aspect, x, y, flip = torch.rand(5, len(images), device=images.device)
        area = self.crop + (1 - self.crop) * area
        aspect = torch.exp((2 * aspect - 1) * math.log(4 / 3))
        width, height = (area * aspect).sqrt().clamp_max(1), (area / aspect).sqrt().clamp_max(1)
        mirrored = torch.where(flip < 0.5, width, -width)
        side = images.shape[-1]
        centres = (2 * torch.arange(side, device=images.device) + 1) / side - 1
        across = mirrored[:, None] * centres + ((2 * x - 1) * (1 - width))[:, None]
        down = height[:, None] * centres + ((2 * y - 1) * (1 - height))[:, None]
        grid = torch.stack(torch.broadcast_tensors(across[:, None, :], down[:, :, None]), -1)
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)

    def _recolour(self, images: Tensor) -> Tensor:
        draws = torch.rand(6, len(images), device=images.device)
        brightness, contrast, saturation, hue = (2 * draws[:4] - 1) * self.jitter * (draws[4] < JITTER_CHANCE)
        chroma = (1 + saturation) * (draws[5] >= self.jitter / 2)
        angle = hue * math.pi / 2
        cos, sin, zero = chroma * angle.cos(), chroma * angle.sin(), torch.zeros_like(hue)
        in_yiq = torch.stack([zero + 1, zero, zero, zero, cos, -sin, zero, sin, cos], 1).view(-1, 3, 3)
        matrix = self.to_rgb @ in_yiq @ self.to_yiq * ((1 + brightness) * (1 + contrast))[:, None, None]
        pixels = images.flatten(2)
        offset = -contrast * (1 + brightness) * (pixels.mean(2) @ self.to_yiq[0])
        coloured = torch.baddbmm(offset[:, None, None], matrix, pixels).clamp_(0, 1)
        return coloured.view(images.shape).contiguous(memory_format=torch.channels_last)
