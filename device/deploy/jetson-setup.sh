#!/usr/bin/env bash
# Installs hpq-edge on a Jetson with NVIDIA's torch and ONNX Runtime: jetson-setup.sh [FOLDER [PIP OPTION...]]
# If those are in a virtual environment, name its Python: sudo PYTHON=~/venv/bin/python jetson-setup.sh
set -euo pipefail
target="${1:-/opt/hpq-edge}"
project="$(cd "$(dirname "$0")/../.." && pwd)"
python="${PYTHON:-python3}"
if [[ -n "${SUDO_USER:-}" ]]; then  # so that the packages in that user's ~/.local are seen
    PYTHONUSERBASE="$(getent passwd "$SUDO_USER" | cut -d: -f6)/.local"
    export PYTHONUSERBASE
fi

# NVIDIA's builds are copied in, since the service cannot see home folders. They are tied to their NumPy.
"$python" - "$target" <<'PYTHON'
import shutil
import sys
import venv
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

try:
    builds = {name: distribution(name) for name in ("torch", "torchvision", "onnxruntime-gpu", "numpy")}
except PackageNotFoundError as error:
    sys.exit(
        f"{sys.executable} has no {error.name}; install it from NVIDIA's index for this JetPack, "
        "or set PYTHON to the Python that has it."
    )
target = Path(sys.argv[1])
venv.create(target, system_site_packages=True, symlinks=True, with_pip=True)
[packages] = target.glob("lib/python*/site-packages")
for name, build in builds.items():
    print(f"Copying {name} {build.version}")
    for file in build.files or ():  # apt's packages list none, and are seen where they are
        if ".." not in file.parts and Path(file.locate()).exists():
            (packages / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file.locate(), packages / file)
(target / "constraints.txt").write_text("".join(f"{name}=={build.version}\n" for name, build in builds.items()))
PYTHON

PYTHONNOUSERSITE=1 "$target/bin/python" -m pip install --constraint "$target/constraints.txt" "${@:2}" "$project"
echo "Now check it with: $target/bin/hpq-edge doctor --stream csi0"
