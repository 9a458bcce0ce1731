"""Makes a generation's folder from a bundle that was exported elsewhere."""

import base64
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.external_data_helper
import onnx.utils

from hpq_edge import bundle
from hpq_edge.describers import read_sketch_maps
from hpq_edge.encoder import Encoder
from hpq_edge.errors import UserError


def unpack_bundle(source: Path, target: Path) -> None:
    """Check the bundle in `source`, and make the generation's folder `target` from it.

    Weights are taken if they are there. The graph is run once, and nothing in the bundle is executed as code.
    """
    manifest = bundle.read_manifest(source)
    graph = bundle.read_encoder_graph(source)
    target.mkdir()
    for name in (bundle.ENCODER, bundle.MANIFEST, bundle.WEIGHTS, bundle.CODEBOOKS):
        if (source / name).is_file():
            shutil.copyfile(source / name, target / name)
    try:
        model = onnx.load_from_string(graph)
        if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
            raise ValueError("it refers to other files")
        for entry in model.metadata_props:
            if entry.key == bundle.CODEBOOKS:
                (target / bundle.CODEBOOKS).write_text(entry.value)
            elif entry.key in bundle.DESCRIBER_FILES:
                (target / entry.key).write_bytes(base64.b64decode(entry.value))
        encoder = Encoder(target)
        encoding = encoder.encode([np.zeros((*manifest.size, 3), np.uint8)])
        if encoding.table.shape != (1, manifest.codebooks, manifest.codewords):
            raise ValueError("its manifest gives another shape of code")
        read_sketch_maps(target).to_sketch(encoder.describer.vectors(encoding.features, encoding.table)[0])
        head = onnx.utils.Extractor(model).extract_model(["features"], ["code", "table"])
    except Exception as error:  # those of onnx and its runtime share no narrower base
        raise UserError(f"{source} is not a bundle of hpq-edge ({str(error)[:120]}); export it again.") from error
    (target / bundle.HEAD).write_bytes(head.SerializeToString())
