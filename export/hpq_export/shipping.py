"""Chooses the backbone's precision, and writes a generation's folder."""

import base64
import json
from pathlib import Path

import numpy as np
import onnx
import torch

from hpq_edge import bundle
from hpq_edge.errors import UserError
from hpq_edge.learn.augment import Augment, as_pixels
from hpq_edge.learn.model import Model
from hpq_edge.retrieval import directions, neighbour_precision
from hpq_edge.runtime import BATCH, CUDA, open_session
from hpq_edge.settings import Precision
from hpq_export import graphs, int8
from hpq_export.parity import check_parity

CALIBRATION_IMAGES = 32  # from which int8's ranges are taken
TRIAL_IMAGES = 256  # on which an int8 graph is compared with the float one
MIN_INT8_PRECISION = 0.85  # int8 is used only if it finds this share of the float graph's neighbours
HARSH_CROP = 0.1  # of the views that widen the calibrated ranges
HARSH_JITTER = 0.6


class BackboneGraph:
    """An exported backbone that is ready to run: the `ShippedBackbone` that a round is handed.

    Pass `sha256` for a graph that was cut out of a stored generation, so that it keeps that generation's identity.
    """

    def __init__(self, graph: onnx.ModelProto, precision: Precision, sha256: str | None = None) -> None:
        self.graph = graph
        self.precision = precision
        content = graph.SerializeToString()
        self.sha256 = sha256 or bundle.digest(content)
        self.session = open_session(content, cuda=precision != "int8", threads=torch.get_num_threads())

    def features(self, images: np.ndarray) -> np.ndarray:
        """Return the features of uint8 images [N, size, size, 3]."""
        batches = np.split(images, range(BATCH, len(images), BATCH))
        return np.concatenate([self.session.run(["features"], {"image": batch})[0] for batch in batches])

    def write_generation(self, model: Model, images: np.ndarray, folder: Path, describer: dict[str, bytes]) -> None:
        """Join the model's head on, write the folder with the describer's files, and check it on these images."""
        head = graphs.head_graph(model)
        quantizer = model.head.quantizer
        codebooks = json.dumps(
            {"codewords": quantizer.codewords().tolist(), "curvatures": quantizer.curvatures().tolist()}
        )
        joined = graphs.join(self.graph, head)
        # These are for `generations import`, so that a bundle stays two files.
        joined.metadata_props.add(key=bundle.CODEBOOKS, value=codebooks)
        for name, content in describer.items():
            joined.metadata_props.add(key=name, value=base64.b64encode(content).decode())
        encoder = joined.SerializeToString()

        folder.mkdir(parents=True, exist_ok=True)
        (folder / bundle.HEAD).write_bytes(head.SerializeToString())
        (folder / bundle.CODEBOOKS).write_text(codebooks)
        (folder / bundle.ENCODER).write_bytes(encoder)
        for name, content in describer.items():
            (folder / name).write_bytes(content)
        model.save(folder)
        settings = model.settings
        manifest = bundle.Manifest(
            size=(settings.size, settings.size),
            codebooks=settings.codebooks,
            codewords=settings.codewords,
            precision=self.precision,
            sha256=bundle.digest(encoder),
            backbone_sha256=self.sha256,
            rounds=model.rounds,
            model=settings,
        )
        bundle.write_manifest(folder, manifest)
        check_parity(model, folder, images)


def ship(
    model: Model, images: np.ndarray, precision: str, reuse: Path | None, for_cpu: bool | None = None
) -> BackboneGraph:
    """Return the model's backbone in that precision. `hpq_edge.learn.packaging.Ship` describes the arguments.

    The precision `auto` is int8 for a CPU if it retrieves well enough among these images, and otherwise fp32.
    """
    stored = _stored_graph(reuse) if reuse else None
    if stored and stored.precision == precision:
        return stored
    if precision == "fp16":
        return BackboneGraph(graphs.backbone_graph(model, half=True), "fp16")
    exact = stored if stored and stored.precision == "fp32" else BackboneGraph(graphs.backbone_graph(model), "fp32")
    if for_cpu is None:
        for_cpu = exact.session.get_providers()[0] != CUDA
    if precision == "fp32" or (precision == "auto" and not for_cpu):
        return exact
    quantized = _good_int8_graph(exact, stored, images)
    if quantized is None and precision == "int8":
        raise UserError("This backbone loses too much in int8 on these images; use the precision fp32.")
    return quantized or exact


def _stored_graph(generation: Path) -> BackboneGraph | None:
    """Return a stored generation's backbone, unless it is an int8 one that some CPUs would compute wrongly."""
    manifest = bundle.read_manifest(generation)
    graph = graphs.backbone_of(onnx.load_from_string(bundle.read_encoder_graph(generation)))
    if int8.can_overflow(graph):
        return None
    return BackboneGraph(graph, manifest.precision, manifest.backbone_sha256)


def _good_int8_graph(exact: BackboneGraph, stored: BackboneGraph | None, images: np.ndarray) -> BackboneGraph | None:
    """Return an int8 graph that finds the float one's neighbours: the stored one, a new one, or else None."""
    chosen = images[np.random.default_rng(0).permutation(len(images))[: CALIBRATION_IMAGES + TRIAL_IMAGES]]
    trial_images = chosen[-TRIAL_IMAGES:]
    true_similarities = _similarities(exact.features(trial_images))

    def is_good(graph: BackboneGraph) -> bool:
        distances = -_similarities(graph.features(trial_images))
        return neighbour_precision(distances, true_similarities) >= MIN_INT8_PRECISION

    if stored and stored.precision == "int8" and is_good(stored):
        return stored
    quantized = int8.quantize(exact.graph, _with_harsh_views(chosen[:CALIBRATION_IMAGES]))
    if quantized is None:
        return None
    graph = BackboneGraph(quantized, "int8")
    return graph if is_good(graph) else None


def _similarities(features: np.ndarray) -> np.ndarray:
    """Return the cosines between all rows, with each row's own lowered from 1 to -1 so that it comes last."""
    space = directions(features)
    return space @ space.T - 2 * np.eye(len(space))


def _with_harsh_views(images: np.ndarray) -> np.ndarray:
    """Return the images and a harsh view of each, so that ranges calibrated on one scene do not clip the next."""
    augment = Augment(HARSH_CROP, HARSH_JITTER, torch.device("cpu"))
    return np.concatenate([images, as_pixels(augment(torch.from_numpy(images))).numpy()])
