"""A generation's folder, and the manifest that describes it."""

import hashlib
from pathlib import Path

import msgspec

from hpq_edge.errors import UserError
from hpq_edge.settings import ModelSettings, Precision

FORMAT = 1

# An exported bundle is these two files.
ENCODER = "encoder.onnx"
MANIFEST = "manifest.json"
# A generation in a state folder has these as well.
HEAD = "head.onnx"  # features to table, so that generations with one backbone share its pass
CODEBOOKS = "codebooks.json"
WEIGHTS = "weights.safetensors"
MEMORY = "strategies.safetensors"
DESCRIBER = "describer.safetensors"  # a round fits it; without one, a generation describes by random projection
SKETCH_MAPS = "sketch-maps.safetensors"  # goes with the describer, and stays when the generation retires
DESCRIBER_FILES = (DESCRIBER, SKETCH_MAPS)


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """What manifest.json says of a generation."""

    format: int = FORMAT
    generation: int = 0
    size: tuple[int, int]
    codebooks: int
    codewords: int
    precision: Precision
    sha256: str
    backbone_sha256: str  # equal where two generations give the same features
    rounds: int  # behind these weights
    model: ModelSettings


def read_manifest(folder: Path) -> Manifest:
    try:
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"{folder} is not a whole bundle ({error}); export or restore it again.") from error
    if manifest.format > FORMAT:
        raise UserError(f"{folder} was written by a newer hpq-edge; upgrade hpq-edge to read it.")
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


def read_encoder_graph(folder: Path) -> bytes:
    """The ONNX file's bytes, checked against the manifest."""
    path = folder / ENCODER
    graph = path.read_bytes() if path.is_file() else b""
    if digest(graph) != read_manifest(folder).sha256:
        raise UserError(f"{path} is missing or damaged; restore it, or switch with `hpq-edge generations use N`.")
    return graph


def has_weights(folder: Path) -> bool:
    """Whether training can go on from it. A generation that was imported from a plain bundle has no weights."""
    return (folder / WEIGHTS).exists()


def digest(graph: bytes) -> str:
    return hashlib.sha256(graph).hexdigest()
