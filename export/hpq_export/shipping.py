"""Chooses the backbone's precision, and writes a generation's folder."""

import functools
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

CALIBRATION_IMAGES = 32
TRIAL_IMAGES = 256
MIN_INT8_PRECISION = 0.85


class BackboneGraph:
    def __init__(self, graph: onnx.ModelProto, precision: Precision, sha256: str | None = None) -> None:
        self.graph, self.precision = graph, precision
        content = graph.SerializeToString()
        self.sha256 = sha256 or bundle.digest(content)
        self.session = open_session(content, cuda=precision != "int8", threads=torch.get_num_threads())

    def features(self, images: np.ndarray) -> np.ndarray:
        batches = np.split(images, range(BATCH, len(images), BATCH))
        return np.concatenate([self.session.run(["features"], {"image": batch})[0] for batch in batches])

    def write_generation(self, model: Model, images: np.ndarray, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        head = graphs.head_graph(model)
        (folder / bundle.HEAD).write_bytes(head.SerializeToString())
        quantizer, settings = model.head.quantizer, model.settings
        codebooks = {"codewords": quantizer.codewords().tolist(), "curvatures": quantizer.curvatures().tolist()}
        (folder / bundle.CODEBOOKS).write_text(text := json.dumps(codebooks))
        joined = graphs.join(self.graph, head)
        joined.metadata_props.add(key=bundle.CODEBOOKS, value=text)  # for `generations import`
        (folder / bundle.ENCODER).write_bytes(encoder := joined.SerializeToString())
        model.save(folder)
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
    """The backbone in that precision. `auto` is int8 for a CPU if it holds on these images, and otherwise fp32."""
    earlier = _earlier_graph(reuse) if reuse else None
    if earlier and earlier.precision == precision:
        return earlier
    if precision == "fp16":
        return BackboneGraph(graphs.backbone_graph(model, half=True), "fp16")
    exact = earlier if earlier and earlier.precision == "fp32" else BackboneGraph(graphs.backbone_graph(model), "fp32")
    for_cpu = exact.session.get_providers()[0] != CUDA if for_cpu is None else for_cpu
    if precision == "fp32" or (precision == "auto" and not for_cpu):
        return exact

    shuffled = images[np.random.default_rng(0).permutation(len(images))[: CALIBRATION_IMAGES + TRIAL_IMAGES]]
    trial = shuffled[-TRIAL_IMAGES:]
    holds = functools.partial(_holds, trial, _similarities(exact.features(trial)))
    if earlier and earlier.precision == "int8" and holds(earlier):
        return earlier
    quantized = int8.quantize(exact.graph, _with_wider_range(shuffled[:CALIBRATION_IMAGES]))
    if quantized is not None and holds(candidate := BackboneGraph(quantized, "int8")):
        return candidate
    if precision == "int8":
        raise UserError("This backbone loses too much in int8 on these images; use the precision fp32.")
    return exact


def _earlier_graph(folder: Path) -> BackboneGraph | None:
    manifest = bundle.read_manifest(folder)
    graph = graphs.backbone_of(onnx.load_from_string(bundle.read_encoder_graph(folder)))
    return None if int8.can_overflow(graph) else BackboneGraph(graph, manifest.precision, manifest.backbone_sha256)


def _similarities(features: np.ndarray) -> np.ndarray:
    space = directions(features)
    return space @ space.T - 2 * np.eye(len(space))


def _holds(images: np.ndarray, exact_similarities: np.ndarray, graph: BackboneGraph) -> bool:
    return neighbour_precision(-_similarities(graph.features(images)), exact_similarities) >= MIN_INT8_PRECISION


def _with_wider_range(images: np.ndarray) -> np.ndarray:
    """Adds harsh views, so that ranges calibrated on one scene do not clip the next."""
    harsh = Augment(crop=0.1, jitter=0.6, device=torch.device("cpu"))
    return np.concatenate([images, as_pixels(harsh(torch.from_numpy(images))).numpy()])
