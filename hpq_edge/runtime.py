"""ONNX Runtime sessions that never spin, on the CUDA provider only where it really works."""

import contextlib
import functools
import logging
import sys
from pathlib import Path

import numpy as np

from hpq_edge.errors import UserError

try:
    import onnxruntime
except ModuleNotFoundError as error:  # pip installs none on a Jetson, where only NVIDIA's build has CUDA
    raise UserError(
        "ONNX Runtime is not installed; on a Jetson, install onnxruntime-gpu from NVIDIA's index for your JetPack."
    ) from error

VERSION: str = onnxruntime.__version__
CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
BATCH = 4  # larger batches fall out of a CPU's cache
GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/nvhost-gpu", "/dev/nvgpu", "/dev/dxg")

log = logging.getLogger(__name__)


def open_session(
    graph: bytes | Path, *, cuda: bool = False, threads: int = 1, engines: Path | None = None, arena: bool = True
) -> onnxruntime.InferenceSession:
    """Loads an ONNX graph. With `cuda`, it must be one that takes a batch of images. `threads=0` uses every core.

    A session keeps a copy of a graph that it is given as bytes, so give a path where there is one.

    `engines` is a folder for this graph alone, and turns TensorRT on. The `arena` keeps what the largest batch took:
    a backbone needs it for its speed, and a head does not.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = arena
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if cuda and gpu_present():
        try:
            return _proven_on_cuda(graph, options, engines)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base
            _warn_once(str(error).strip().splitlines()[0][:200])
    return onnxruntime.InferenceSession(graph, options, providers=[CPU])


def gpu_present() -> bool:
    """Whether the machine has an NVIDIA GPU, usable or not."""
    return any(Path(name).exists() for name in GPU_DEVICE_FILES)


def _proven_on_cuda(
    graph: bytes | Path, options: onnxruntime.SessionOptions, engines: Path | None
) -> onnxruntime.InferenceSession:
    """A session on the GPU that has run a trial batch."""
    if CUDA not in onnxruntime.get_available_providers():
        raise RuntimeError("this build of ONNX Runtime has no CUDA provider")
    onnxruntime.set_default_logger_severity(4)  # failures arrive as exceptions; its own red lines only alarm
    with contextlib.redirect_stdout(sys.stderr):  # it prints, and standard output is for results
        if hasattr(onnxruntime, "preload_dlls"):  # JetPack 6's 1.20 has none, and uses the system's CUDA
            onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed for torch
        # TF32 would change codes, and the exhaustive search would stall on each new batch size.
        provider = (CUDA, {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"})
        session = onnxruntime.InferenceSession(graph, options, providers=[*_tensorrt(engines), provider, CPU])
    if CUDA not in session.get_providers():
        raise RuntimeError("its CUDA provider did not load")
    session.disable_fallback()
    image = session.get_inputs()[0]
    for batch in (1, BATCH):  # TensorRT builds for the range of sizes that it has seen
        session.run(None, {image.name: np.zeros((batch, *image.shape[1:]), np.uint8)})
    return session


def _tensorrt(engines: Path | None) -> list[tuple[str, dict[str, object]]]:
    """The TensorRT provider, if it is wanted and there. It is not given fp16, which would change the codes."""
    if engines is None or TENSORRT not in onnxruntime.get_available_providers():
        return []
    engines.mkdir(exist_ok=True)
    return [(TENSORRT, {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(engines)})]


@functools.cache
def _warn_once(cause: str) -> None:
    log.warning(
        "A GPU is present, but ONNX Runtime cannot use it (%s), so encoding runs on the CPU; "
        "install the onnxruntime-gpu that matches your CUDA, and no plain onnxruntime beside it.",
        cause,
    )
