"""The one schema behind the settings file, the options' help and the docs' table."""

import difflib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from hpq_edge import methods
from hpq_edge.errors import UserError

Precision = Literal["fp32", "fp16", "int8"]
Scope = Literal["head", "backbone"]
HEAD_ROUND_THUMBNAILS = 4000  # the most that any but a backbone round takes, so that it stays quick
_TRAINER = r"^(local|ray://[\w.\[\]:-]+:\d{1,5})$"


def about(description: str, **limits: Any) -> Meta:
    """A setting's help text, and the limits of its value."""
    return Meta(description=description, **limits)


class ModelSettings(Struct, frozen=True, kw_only=True):
    """What a generation is made of. A round keeps the live generation's values unless told otherwise."""

    backbone: Annotated[str, about("A timm model name.")] = "mobilenetv4_conv_small.e2400_r224_in1k"
    weights: Annotated[str, about("`pretrained`, a local weights file, or `random` to train from scratch.")] = (
        "pretrained"
    )
    size: Annotated[int, about("Frames are scaled to this many pixels each way.", ge=32, le=512)] = 128
    small_stem: Annotated[bool, about("Give a ResNet a 3x3 stem and no max-pool, for tiny images.")] = False
    head: Annotated[
        Literal["short", "paper"], about("Make codes from one hidden layer, or from the objective's output.")
    ] = "short"
    objective: Annotated[str, about("The self-supervised loss beside the quantizer's own.")] = "none"
    quantizer: Annotated[str, about("The geometry of the codebooks.")] = "lorentz"
    codebooks: Annotated[int, about("M, the codebooks in a code; 0 means the quantizer `none`.", ge=0, le=64)] = 8
    codewords: Annotated[int, about("K, the codewords in each codebook.", ge=2, le=256)] = 8
    dimensions: Annotated[int, about("d, the dimensions of each codebook's space.", ge=2, le=128)] = 16


class TrainingSettings(Struct, frozen=True, kw_only=True):
    """How a round trains."""

    scope: Annotated[
        Literal["auto", "head", "backbone"],
        about("What a round updates; `auto` is backbone on CUDA, else head, with a long backbone round now and then."),
    ] = "auto"
    minutes: Annotated[float, about("The whole round's budget; 0 is no budget.", ge=0, le=10_080)] = 0
    epochs: Annotated[int, about("Passes over the pool; 0 lets the round choose.", ge=0)] = 0
    strategy: Annotated[
        tuple[str, ...], about("Against forgetting; `auto` follows the teacher in its backbone rounds, else is DER.")
    ] = ("auto",)
    strategy_weight: Annotated[float, about("Multiplies each strategy's own weight.", ge=0)] = 1
    replay: Annotated[str, about("Which images the replay buffer keeps.")] = "mixed"
    replay_size: Annotated[int, about("Images in the replay buffer, over all scenes.", ge=3, le=20_000)] = 2000
    replay_per_scene: Annotated[int, about("The most images that one scene keeps.", ge=3)] = 1000
    replay_ratio: Annotated[float, about("Replay images in a step, as a multiple of the batch.", ge=0, le=8)] = 1
    archive_samples: Annotated[
        int,
        about(
            "The most thumbnails that a round also trains on: 4,000 unless `scope` is backbone, none with no replay.",
            ge=0,
            le=20_000,
        ),
    ] = 10_000
    positives: Annotated[
        tuple[Literal["augmentation", "neighbours", "frames"], ...],
        about("What counts as the same thing as a sample.", min_length=1),
    ] = ("augmentation", "neighbours", "frames")
    neighbours: Annotated[int, about("Nearest neighbours that may be a sample's positive.", ge=1, le=200)] = 20
    teacher: Annotated[
        str, about("A larger timm model that guides the round, `none`, or `auto` (DINOv2 in backbone rounds).")
    ] = "auto"
    teacher_weights: Annotated[str, about("`pretrained`, or a local weights file for the teacher.")] = "pretrained"
    temperature: Annotated[float, about("Of the quantizer's contrastive loss.", gt=0)] = 2
    straight_through: Annotated[bool, about("Train on the nearest codewords themselves, not on soft blends.")] = True
    optimizer: Annotated[
        Literal["adamw", "lars"], about("AdamW on one cycle, or LARS at a constant rate as in the paper.")
    ] = "adamw"
    head_rate: Annotated[float, about("The head's learning rate.", gt=0)] = 1e-3
    backbone_rate: Annotated[float, about("The backbone's learning rate.", gt=0)] = 2e-4
    head_steps: Annotated[
        int, about("The most steps on cached features; a backbone round takes half first and half last.", ge=0)
    ] = 1600
    batch: Annotated[int, about("Pool samples in a step; 0 lets the round choose.", ge=0, le=8192)] = 0
    frozen_stages: Annotated[int, about("Backbone stages left as they are, the stem being the first.", ge=0)] = 3
    train_norms: Annotated[bool, about("Let the backbone's batch norms follow the pool.")] = False
    crop: Annotated[float, about("The smallest share of an image that a view shows.", gt=0, le=1)] = 0.5
    jitter: Annotated[float, about("The strength of a view's colour changes.", ge=0, le=1)] = 0.2
    fresh_codebooks: Annotated[bool, about("Start each round from new codebooks.")] = False
    gate: Annotated[bool, about("Refuse a candidate that retrieves worse than the live generation.")] = True
    precision: Annotated[
        Literal["auto", "fp32", "fp16", "int8"],
        about("Of new generations; `auto` is int8 on a CPU where it holds quality, else fp32."),
    ] = "auto"
    trainer: Annotated[
        str, about("`local`, or a cluster as `ray://HOST:10001`. Images then leave the device.", pattern=_TRAINER)
    ] = "local"
    device: Annotated[Literal["auto", "cpu"], about("`cpu` keeps training off the GPU.")] = "auto"
    seed: Annotated[int, about("Seeds a round's random choices.", ge=0, le=2**31)] = 0

    @property
    def thumbnails_wanted(self) -> int:
        """How many of the archive's pictures a round is given."""
        if self.replay == "none":
            return 0
        return self.archive_samples if self.scope == "backbone" else min(self.archive_samples, HEAD_ROUND_THUMBNAILS)


class DaemonSettings(Struct, frozen=True, kw_only=True):
    """What the daemon reads, keeps and serves."""

    stream: Annotated[
        tuple[str, ...],
        about("`camera0`, `csi0`, an rtsp:// or http:// URL, a video, a folder or `demo`; or NAME=that."),
    ] = ()
    region: Annotated[
        tuple[str, ...], about("Cut out before scaling: WIDTHxHEIGHT+LEFT+TOP in pixels or per cent; or NAME=that.")
    ] = ()
    csi_pipeline: Annotated[str, about("The GStreamer source behind `csi0`; `{sensor}` stands for the number.")] = (
        "nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),width=1280,height=720 ! nvvidconv"
    )
    camera_mode: Annotated[
        tuple[str, ...], about("A USB camera's format, size and rate, as in `mjpeg 1920x1080 30`; or NAME=that.")
    ] = ()
    trusted_certificates: Annotated[
        tuple[str, ...], about("Cameras and brokers that sign their own certificates, each as HOST=SHA256.")
    ] = ()
    host: Annotated[str, about("The address to listen on; any but loopback needs a token.")] = "127.0.0.1"
    port: Annotated[int, about("The port to listen on; 0 takes a free one.", ge=0, le=65535)] = 8470
    token: Annotated[str, about("If set, requests must carry `Authorization: Bearer TOKEN`.")] = ""
    mqtt: Annotated[
        str, about("Publish events to this broker: mqtt://USER:PASSWORD@HOST:PORT/PREFIX, or mqtts://.")
    ] = ""
    fps: Annotated[float, about("The most frames a second taken from a stream; 0 is all.", ge=0, le=10_000)] = 0
    every_frame: Annotated[bool, about("Never skip the encoder on a still picture.")] = False
    tensorrt: Annotated[bool, about("On a GPU, encode with TensorRT once its engine is built.")] = False
    train: Annotated[bool, about("Start rounds when there is new material.")] = True
    pool_size: Annotated[int, about("The most samples that wait for a round.", ge=16, le=20_000)] = 4000
    round_samples: Annotated[int, about("New, distinct samples that start a round.", ge=16)] = 200
    training_share: Annotated[float, about("The share of time that rounds and the refresh may take.", gt=0, le=1)] = (
        0.25
    )
    archive_megabytes: Annotated[
        float, about("The budget for codes and thumbnails. Old thumbnails are thinned first.", gt=0)
    ] = 2000
    thumbnails: Annotated[
        bool, about("Keep a small picture of each moment. With `train` off too, no picture is stored at all.")
    ] = True
    kept_generations: Annotated[int, about("The newest generations that stay whole; older ones retire.", ge=2)] = 12
    kept_backbones: Annotated[int, about("The most backbones among them.", ge=1)] = 3


GROUPS = (ModelSettings, TrainingSettings, DaemonSettings)
FIELDS = {field.name: field for group in GROUPS for field in msgspec.structs.fields(group)}
METHOD_KINDS: dict[str, methods.Kind] = {
    "objective": "objectives",
    "quantizer": "quantizers",
    "replay": "selections",
    "strategy": "strategies",
}
Group = TypeVar("Group", ModelSettings, TrainingSettings, DaemonSettings)


class Settings:
    """The values that a user chose, checked. Whatever is not among them keeps its default."""

    def __init__(self, chosen: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        self.chosen = {name: _checked(name, value) for name, value in {**(chosen or {}), **more}.items()}
        if self.chosen.get("codebooks") == 0:
            self.chosen.update(quantizer="none", codebooks=ModelSettings().codebooks)
        for name in ("weights", "teacher_weights"):
            if self.chosen.get(name, "random") not in ("pretrained", "random"):
                self.chosen[name] = str(Path(self.chosen[name]).expanduser().absolute())
        self.training = self._over(TrainingSettings())
        self.daemon = self._over(DaemonSettings())

    def model(self, live: ModelSettings | None = None) -> ModelSettings:
        """The model's settings: those that were chosen, over the live generation's."""
        return self._over(live or ModelSettings())

    def _over(self, base: Group) -> Group:
        chosen = {name: value for name, value in self.chosen.items() if name in base.__struct_fields__}
        return msgspec.structs.replace(base, **chosen)


def read_settings_file(path: Path) -> dict[str, Any]:
    """The values in a TOML file, which may be saved in any of Windows' Unicode encodings."""
    try:
        raw = path.read_bytes()
        values = msgspec.toml.decode(raw.decode(json.detect_encoding(raw), errors="replace"))
    except OSError as error:
        raise UserError(f"The settings file {path} cannot be read ({error.strerror}); check --config.") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(
            f"The settings file {path} is not valid TOML ({error}); write each line as name = value, "
            "with text in single quotes."
        ) from error
    return {name.replace("-", "_"): value for name, value in values.items()}


def _checked(name: str, value: Any) -> Any:
    """The value in the setting's own type, or an error that says how to write it."""
    if name not in FIELDS:
        close = difflib.get_close_matches(name.lower(), FIELDS, n=1)
        fix = f"did you mean {close[0]!r}?" if close else "docs/settings.md lists them all."
        if isinstance(value, dict):
            fix = f"settings have no sections, so remove the line [{name}]."
        raise UserError(f"There is no setting {name!r}; {fix}")
    field = FIELDS[name]
    if isinstance(field.default, tuple) and isinstance(value, str):
        value = [value]
    if choices(name) and isinstance(value, str | list):
        value = value.lower() if isinstance(value, str) else [str(part).lower() for part in value]
    if "\ufffd" in str(value):
        raise UserError(f"The setting {name!r} has a character that is not UTF-8; save the file as UTF-8.")
    try:
        value = msgspec.convert(value, field.type, strict=False)
    except msgspec.ValidationError as error:
        options = choices(name)
        fix = f"use one of {', '.join(options)}" if options else str(error).replace("`", "").lower()
        fix = "write it as ray://HOST:PORT" if name == "trainer" else fix
        shown = "that value" if name in ("stream", "token", "mqtt") else repr(value)  # they hold passwords
        raise UserError(f"The setting {name!r} cannot be {shown}; {fix}.") from error
    if name in METHOD_KINDS:
        for method in value if isinstance(value, tuple) else [value]:
            if method not in choices(name):
                raise UserError(f"There is no {name} {method!r}; use one of {', '.join(choices(name))}.")
    return tuple(dict.fromkeys(value)) if isinstance(value, tuple) else value


def choices(name: str) -> list[str]:
    """The values that a setting can take, if it takes one of a few names."""
    if name in METHOD_KINDS:
        names = methods.names(METHOD_KINDS[name])
        return ["auto", *names] if name == "strategy" else names
    schema = msgspec.json.schema(FIELDS[name].type)
    return schema.get("items", schema).get("enum", [])


def description(name: str) -> str:
    return FIELDS[name].type.__metadata__[0].description


def table_rows() -> list[str]:
    """The rows of docs/settings.md, which a test holds to this schema."""
    rows = []
    for name, field in FIELDS.items():
        options = ", ".join(f"`{choice}`" for choice in choices(name))
        text = f"{description(name)} Choices: {options}." if options else description(name)
        rows.append(f"| `{name}` | `{json.dumps(field.default)}` | {text} |")
    return rows
