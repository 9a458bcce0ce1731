"""TensorRT engines. One can take minutes to build, so a process of its own does it while CUDA serves."""

import subprocess
import sys
from pathlib import Path

import onnxruntime

from hpq_edge import bundle
from hpq_edge.runtime import TENSORRT, open_session
from hpq_edge.system import end_with_parent


def cache_of(folder: Path) -> Path:
    """Named by content, because TensorRT's own key ignores the weights and would run another generation's engine."""
    return folder / f"tensorrt-{bundle.read_manifest(folder).sha256}-{onnxruntime.__version__}"


def built(folder: Path) -> Path | None:
    return cache if ((cache := cache_of(folder)) / "built").exists() else None


def start_building(folder: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, "-m", __name__, str(folder)], stdout=subprocess.DEVNULL, cwd="/")


def main() -> None:
    end_with_parent()
    folder = Path(sys.argv[1])
    session = open_session(bundle.read_encoder_graph(folder), cuda=True, engines=cache_of(folder))
    if session.get_providers()[0] != TENSORRT:
        sys.exit("TensorRT cannot run here, so encoding goes on without it; see `hpq-edge doctor`.")
    (cache_of(folder) / "built").touch()


if __name__ == "__main__":
    main()
