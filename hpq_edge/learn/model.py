"""The model that rounds train: a backbone, and a head that ends in the quantizer."""

import copy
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

HIDDEN = 512  # the width of the short head's hidden layer
DROPOUT = 0.3  # on the short head's input, against memorising cached features
PAPER_PROJECTOR_HIDDEN = 2048  # the width of the projector's hidden layer in the paper's head
BACKBONE_SETTINGS = ("backbone", "weights", "size", "small_stem")  # changing one starts a new backbone


class Embedding(NamedTuple):
    """What the model computes for a batch, at each depth that a loss looks at."""

    learned: Tensor  # what the round can change and strategies protect: the features, or in a head round the vectors
    projection: Tensor  # by the objective's projector
    prediction: Tensor  # by the objective's predictor
    vectors: Tensor  # [N, M, d], for the quantizer


class Head(nn.Module):
    """Maps backbone features to one vector for each codebook, and holds the objective's layers and the quantizer.

    The `short` head makes the vectors from one hidden layer, the trunk, from which the objective branches off.
    The `paper` head has no trunk, and makes them from the objective's output.
    """

    centre: Tensor

    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__()
        self.vector_shape = (settings.codebooks, settings.dimensions)
        self.register_buffer("centre", torch.zeros(width))
        objective_class = methods.load("objectives", settings.objective)
        self.trunk: nn.Sequential | None
        self.objective: Objective
        if settings.head == "short":
            self.trunk = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(width, HIDDEN), nn.GELU())
            self.objective = objective_class(HIDDEN, HIDDEN)
            code_inputs = HIDDEN
        else:
            self.trunk = None
            self.objective = objective_class(width, PAPER_PROJECTOR_HIDDEN)
            code_inputs = PROJECTION if self.objective.has_loss else width
        self.code_layer = nn.Linear(code_inputs, settings.codebooks * settings.dimensions)
        self.quantizer = new_quantizer(settings)

    def centre_on(self, features: Tensor) -> None:
        """Set the mean that the trunk subtracts from its normalised input."""
        self.centre.copy_(F.layer_norm(features, self.centre.shape).mean(0))

    @torch.no_grad()
    def make_linear(self) -> None:
        """Turn an untrained head into a random projection, using gelu(x) - gelu(-x) = x.

        As initialised, the GELU adds one offset to every image's vectors, and most codewords are never the nearest.
        """
        if self.trunk is None:
            return
        hidden_layer = cast(nn.Linear, self.trunk[1])
        half = HIDDEN // 2
        hidden_layer.weight[half:] = -hidden_layer.weight[:half]
        self.code_layer.weight[:, half:] = -self.code_layer.weight[:, :half]
        hidden_layer.bias.zero_()
        self.code_layer.bias.zero_()

    def forward(self, features: Tensor) -> Embedding:
        hidden = features
        if self.trunk is not None:
            hidden = self.trunk(F.layer_norm(features, self.centre.shape, eps=1e-12) - self.centre)
        projection = self.objective.projector(hidden)
        prediction = self.objective.predictor(projection)
        vectors = self.code_layer(prediction if self.trunk is None else hidden).float()
        if not self.objective.has_loss:  # the quantizer's loss is then the objective, and these its projection
            projection = vectors
        return Embedding(vectors, projection.float(), prediction.float(), vectors.reshape(-1, *self.vector_shape))

    def table(self, features: Tensor) -> Tensor:
        """Return the distances from the features' vectors to every codeword, [N, M, K]."""
        return self.quantizer(self(features).vectors)


class Model(nn.Module):
    """A backbone and a head: one generation, in the form that trains. `weights` overrides the setting."""

    def __init__(self, settings: ModelSettings, weights: str | None = None) -> None:
        super().__init__()
        self.settings = settings
        self.rounds = 0  # that trained this head
        self.backbone = Backbone(settings.backbone, weights or settings.weights, settings.size, settings.small_stem)
        self.head = Head(self.backbone.width, settings)
        self.eval()

    def forward(self, inputs: Tensor) -> Embedding:
        """Embed images [N, 3, H, W], or features [N, D] that were cached."""
        if inputs.ndim == 2:
            return self.head(inputs)
        features = self.backbone(inputs)
        return self.head(features)._replace(learned=features.float())

    def is_finite(self) -> bool:
        """Return whether every weight is a finite number."""
        return all(bool(tensor.isfinite().all()) for tensor in self.state_dict().values())

    def save(self, folder: Path) -> None:
        """Write the weights into a generation's folder."""
        weights = {name: tensor.detach().cpu().contiguous() for name, tensor in self.state_dict().items()}
        save_file(weights, folder / bundle.WEIGHTS)

    @classmethod
    def continuing(cls, parent: Path, settings: ModelSettings, keep_head: bool = True) -> "Model":
        """Return a model with these settings, which starts from as much of the parent generation as still fits."""
        if not continues_backbone(parent, settings):
            return cls(settings)
        manifest = bundle.read_manifest(parent)
        model = cls(settings, weights="random")  # every one is overwritten below, with no download
        weights = load_file(parent / bundle.WEIGHTS)
        weights.pop("head.quantizer.manifold.k", None)  # a constant 1 in the weights of releases before 0.3
        if keep_head and manifest.model == settings:
            model.load_state_dict(weights)
            model.rounds = manifest.rounds
        else:
            prefix = "backbone."
            backbone_weights = {name.removeprefix(prefix): weights[name] for name in weights if name.startswith(prefix)}
            model.backbone.load_state_dict(backbone_weights)
        return model


def continues_backbone(parent: Path, settings: ModelSettings) -> bool:
    """Return whether a model with these settings starts from the parent generation's backbone."""
    parent_settings = bundle.read_manifest(parent).model
    same = all(getattr(parent_settings, name) == getattr(settings, name) for name in BACKBONE_SETTINGS)
    return same and bundle.has_weights(parent)


def new_quantizer(settings: ModelSettings) -> Quantizer:
    """Return the quantizer that the settings name, with random codewords."""
    return methods.load("quantizers", settings.quantizer)(settings.codebooks, settings.codewords, settings.dimensions)


def frozen_copy(model: Model) -> Model:
    """Return a copy that takes no gradients, in evaluation mode."""
    return copy.deepcopy(model).requires_grad_(False).eval()
