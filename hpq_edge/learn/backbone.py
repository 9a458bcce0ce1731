"""The backbone: a timm model that turns images into features."""

import logging
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

from hpq_edge.errors import UserError

logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # one sentence of ours replaces its retry lines


class Backbone(nn.Module):
    """Maps RGB images [N, 3, size, size] in 0 to 1 to features [N, width].

    `weights` is "pretrained", "random" or a file's path. `small_stem` fits a ResNet to tiny images.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, weights: str, size: int, small_stem: bool = False) -> None:
        super().__init__()
        self.network: Any = _create_network(name, weights, size)
        if small_stem:
            if type(self.network) is not timm.models.ResNet or weights != "random":
                raise UserError("The setting small_stem is for a ResNet with weights = 'random'; turn it off.")
            self.network.add_module("conv1", nn.Conv2d(3, 64, 3, padding=1, bias=False))
            self.network.add_module("maxpool", nn.Identity())
        self.register_buffer("mean", torch.tensor(self.network.pretrained_cfg["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(self.network.pretrained_cfg["std"]).view(3, 1, 1))
        self.eval()
        try:
            with torch.no_grad():
                self.width: int = self(torch.zeros(1, 3, size, size)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"The backbone {name} cannot take {size} pixels; change the setting size.") from error

    def forward(self, images: Tensor) -> Tensor:
        return self.network((images - self.mean) / self.deviation)

    @torch.no_grad()
    def move_towards(self, other: "Backbone", share: float) -> None:
        """Move every weight and statistic that share of the way to the other backbone's."""
        for tensor, target in zip(self.state_dict().values(), other.state_dict().values(), strict=True):
            if tensor.is_floating_point():
                tensor.lerp_(target, share)

    def freeze(self, stages: int) -> None:
        """Freeze everything up to the end of that many stages, and thaw the rest. The last stage always trains."""
        self.requires_grad_(True)
        stage_ends = [stage["module"] for stage in getattr(self.network, "feature_info", [])]
        frozen_ends = stage_ends[:-1][:stages]
        if not frozen_ends:
            return
        # Modules are listed in the order in which they run, each before its own parts.
        modules = list(self.network.named_modules())
        in_last = [index for index, (name, _) in enumerate(modules) if f"{name}.".startswith(f"{frozen_ends[-1]}.")]
        for _, module in modules[: max(in_last, default=-1) + 1]:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)


def _create_network(name: str, weights: str, size: int) -> Any:
    if not timm.is_model(name):
        raise UserError(f"timm has no model {name!r}; choose a name from timm.list_models(pretrained=True).")
    is_file = weights not in ("pretrained", "random")
    if is_file and not Path(weights).is_file():
        raise UserError(f"The weights file {weights} does not exist; correct the setting weights.")
    try:
        options: dict[str, Any] = {"pretrained": weights != "random", "num_classes": 0}
        file = _weights_file(name, weights)
        if file is not None:
            options["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}
        if timm.models.get_pretrained_cfg_value(name, "fixed_input_size"):
            options["img_size"] = size
        return timm.create_model(name, **options)
    except Exception as error:  # the hub, the network and the file readers share no narrower base
        if is_file:
            fix = f"check that {weights} holds plain weights for that model"
        else:
            fix = "check the name and connect to huggingface.co once, or give a local file in the setting weights"
        raise UserError(f"The pretrained weights of {name} cannot be had ({type(error).__name__}); {fix}.") from error


def _weights_file(name: str, weights: str) -> str | None:
    """Return the file on this machine that holds the weights, if there is one.

    Left to itself, timm would ask the hub for a newer copy first, which stalls on a network that leads nowhere.
    """
    if weights == "random":
        return None
    if weights != "pretrained":
        return weights
    repository = getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)
    if not repository:
        return None
    cached = try_to_load_from_cache(repository.rstrip("/"), "model.safetensors")
    return cached if isinstance(cached, str) else None
