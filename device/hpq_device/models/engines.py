"""TensorRT engines. One can take minutes to build, so a process of its own does it while CUDA serves."""

import os
import subprocess
import sys
from pathlib import Path

from hpq_edge import bundle, runtime
from hpq_edge.encoder import Encoder
from hpq_edge.system import end_with_parent


def cache_of(folder: Path) -> Path:
    """The folder of a generation's engine. It is named by content: TensorRT's own key ignores the weights."""
    return folder / f"tensorrt-{bundle.read_manifest(folder).sha256}-{runtime.VERSION}-no-tf32"


def built(folder: Path) -> Path | None:
    """The folder of its engine, if that is ready."""
    cache = cache_of(folder)
    return cache if (cache / "built").exists() else None


def forbid_tf32() -> None:
    """Keeps TensorRT from TF32, which would change codes. It has no option for that, and reads this variable once."""
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"


def start_building(folder: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, "-m", __name__, str(folder)], stdout=subprocess.DEVNULL, cwd="/")


def main() -> None:
    end_with_parent()
    folder = Path(sys.argv[1])
    forbid_tf32()
    # Opened just as the daemon opens it: the cache's key holds the model file's name.
    if Encoder(folder, engines=cache_of(folder)).provider != runtime.TENSORRT:
        sys.exit("TensorRT cannot run here, so encoding goes on without it; see `hpq-edge doctor`.")
    (cache_of(folder) / "built").touch()


if __name__ == "__main__":
    main()
