"""The model that rounds train: a backbone, and a head that ends in the quantizer."""

from pathlib import Path
from typing import NamedTuple, cast

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from hpq_edge import bundle, methods
from hpq_edge.learn.backbone import Backbone
from hpq_edge.learn.objectives.base import PROJECTION, Objective
from hpq_edge.learn.quantizers.base import Quantizer
from hpq_edge.settings import ModelSettings

HIDDEN = 512
DROPOUT = 0.3
PAPER_PROJECTOR_HIDDEN = 2048


class Embedding(NamedTuple):
    learned: Tensor  # what the round can change and strategies protect: the features, or in a head round the vectors
    projection: Tensor
    prediction: Tensor
    vectors: Tensor  # [N, M, d], for the quantizer


class Head(nn.Module):
    centre: Tensor

    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__()
        self.short = settings.head == "short"
        self.shape = (settings.codebooks, settings.dimensions)
        self.register_buffer("centre", torch.zeros(width))
        self.trunk = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(width, HIDDEN), nn.GELU()) if self.short else None
        objective = methods.load("objectives", settings.objective)
        self.objective: Objective = objective(*(HIDDEN, HIDDEN) if self.short else (width, PAPER_PROJECTOR_HIDDEN))
        inputs = HIDDEN if self.short else PROJECTION if self.objective.has_loss else width
        self.code_layer = nn.Linear(inputs, settings.codebooks * settings.dimensions)
        self.quantizer = new_quantizer(settings)

    def centre_on(self, features: Tensor) -> None:
        self.centre.copy_(F.layer_norm(features, self.centre.shape).mean(0))

    @torch.no_grad()
    def make_linear(self) -> None:
        """Turns an untrained head into a random projection, since gelu(x) - gelu(-x) = x.

        As initialised, the GELU adds one offset to every image's vectors, and most codewords are never the nearest.
        """
        if self.trunk is not None:
            first = cast(nn.Linear, self.trunk[1])
            first.weight[HIDDEN // 2 :] = -first.weight[: HIDDEN // 2]
            self.code_layer.weight[:, HIDDEN // 2 :] = -self.code_layer.weight[:, : HIDDEN // 2]
            first.bias.zero_()
            self.code_layer.bias.zero_()

    def hidden(self, features: Tensor) -> Tensor:
        if self.trunk is None:
            return features
        return self.trunk(F.layer_norm(features, self.centre.shape, eps=1e-12) - self.centre)

    def forward(self, features: Tensor) -> Embedding:
        hidden = self.hidden(features)
        projection = self.objective.projector(hidden)
        prediction = self.objective.predictor(projection)
        vectors = self.code_layer(hidden if self.short else prediction).float()
        if not self.objective.has_loss:  # the quantizer's loss is then the objective, and these its projection
            projection = vectors
        return Embedding(vectors, projection.float(), prediction.float(), vectors.reshape(-1, *self.shape))

    def table(self, features: Tensor) -> Tensor:
        return self.quantizer(self(features).vectors)


def new_quantizer(settings: ModelSettings) -> Quantizer:
    return methods.load("quantizers", settings.quantizer)(settings.codebooks, settings.codewords, settings.dimensions)


class Model(nn.Module):
    def __init__(self, settings: ModelSettings, weights: str | None = None) -> None:
        super().__init__()
        self.settings = settings
        self.rounds = 0  # that trained this head
        self.backbone = Backbone(settings.backbone, weights or settings.weights, settings.size, settings.small_stem)
        self.head = Head(self.backbone.width, settings)
        self.eval()

    def forward(self, inputs: Tensor) -> Embedding:
        """Takes images [N, 3, H, W], or features [N, D] that were cached."""
        if inputs.ndim == 2:
            return self.head(inputs)
        features = self.backbone(inputs)
        return self.head(features)._replace(learned=features.float())

    def save(self, folder: Path) -> None:
        weights = {name: tensor.detach().cpu().contiguous() for name, tensor in self.state_dict().items()}
        save_file(weights, folder / bundle.WEIGHTS)

    @classmethod
    def continuing(cls, parent: Path, settings: ModelSettings, keep_head: bool = True) -> "Model":
        """A model with these settings, which starts from as much of the parent generation as still fits."""
        manifest = bundle.read_manifest(parent)
        if not continues(parent, settings):
            return cls(settings)
        model = cls(settings, weights="random")  # every one is overwritten below, with no download
        weights = load_file(parent / bundle.WEIGHTS)
        if keep_head and manifest.model == settings:
            model.load_state_dict(weights)
            model.rounds = manifest.rounds
        else:
            own = {name.removeprefix("backbone."): weights[name] for name in weights if name.startswith("backbone.")}
            model.backbone.load_state_dict(own)
        return model


def continues(parent: Path, b: ModelSettings) -> bool:
    """Whether a model with these settings starts from the parent's backbone."""
    a = bundle.read_manifest(parent).model
    return bundle.has_weights(parent) and (a.backbone, a.weights, a.size, a.small_stem) == (
        b.backbone,
        b.weights,
        b.size,
        b.small_stem,
    )
