"""A timm model that takes RGB in 0 to 1."""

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
    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, weights: str, size: int, small_stem: bool = False) -> None:
        super().__init__()
        self.network: Any = _create(name, weights, size)
        if small_stem:
            if type(self.network) is not timm.models.ResNet or weights != "random":
                raise UserError("The setting small_stem is for a ResNet with weights = 'random'; turn it off.")
            self.network.add_module("conv1", nn.Conv2d(3, 64, 3, padding=1, bias=False))
            self.network.add_module("maxpool", nn.Identity())
        self.register_buffer("mean", torch.tensor(self.network.pretrained_cfg["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(self.network.pretrained_cfg["std"]).view(3, 1, 1))
        try:
            with torch.no_grad():
                self.width: int = self.eval()(torch.zeros(1, 3, size, size)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"The backbone {name} cannot take {size} pixels; change the setting size.") from error

    def forward(self, images: Tensor) -> Tensor:
        return self.network((images - self.mean) / self.deviation)

    @torch.no_grad()
    def move_back(self, earlier: "Backbone", share: float) -> None:
        for own, old in zip(self.state_dict().values(), earlier.state_dict().values(), strict=True):
            if own.is_floating_point():
                own.lerp_(old, share)

    def freeze(self, stages: int) -> None:
        """Takes the gradients off everything up to the end of that many stages."""
        self.requires_grad_(True)
        ends = [stage["module"] for stage in getattr(self.network, "feature_info", [])][:-1][:stages]
        if ends:
            modules = list(self.network.named_modules())
            inside = [index for index, (name, _) in enumerate(modules) if f"{name}.".startswith(f"{ends[-1]}.")]
            for _, module in modules[: max(inside, default=-1) + 1]:
                for parameter in module.parameters(recurse=False):
                    parameter.requires_grad_(False)


def _create(name: str, weights: str, size: int) -> Any:
    if not timm.is_model(name):
        raise UserError(f"timm has no model {name!r}; choose a name from timm.list_models(pretrained=True).")
    options: dict[str, Any] = {"pretrained": weights != "random", "num_classes": 0}
    local = weights not in ("pretrained", "random")
    if local:
        if not Path(weights).is_file():
            raise UserError(f"The weights file {weights} does not exist; correct the setting weights.")
        options["pretrained_cfg_overlay"] = {"file": weights, "custom_load": False}
    try:
        hub = options["pretrained"] and not local and getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", "")
        # timm would ask the hub for a newer copy first, which stalls on a network that leads nowhere.
        if hub and isinstance(cached := try_to_load_from_cache(hub.rstrip("/"), "model.safetensors"), str):
            options["pretrained_cfg_overlay"] = {"file": cached, "custom_load": False}
        if timm.models.get_pretrained_cfg_value(name, "fixed_input_size"):
            options["img_size"] = size
        return timm.create_model(name, **options)
    except Exception as error:  # the hub, the network and the file readers share no narrower base
        fix = (
            f"check that {weights} holds plain weights for that model"
            if local
            else "check the name and connect to huggingface.co once, or give a local file in the setting weights"
        )
        raise UserError(f"The pretrained weights of {name} cannot be had ({type(error).__name__}); {fix}.") from error
