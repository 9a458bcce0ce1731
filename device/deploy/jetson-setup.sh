#!/usr/bin/env bash
# Installs hpq-edge on a Jetson beside NVIDIA's torch and ONNX Runtime: jetson-setup.sh [FOLDER [PIP OPTION...]]
set -euo pipefail
target="${1:-/opt/hpq-edge}"
project="$(cd "$(dirname "$0")/../.." && pwd)"

# pip may add packages, but must keep these at the very builds that are there. NVIDIA's are tied to their NumPy.
pins="$(python3 - <<'PYTHON'
import sys
from importlib.metadata import PackageNotFoundError, version

try:
    print(*(f"{name}=={version(name)}" for name in ("torch", "torchvision", "onnxruntime-gpu", "numpy")), sep="\n")
except PackageNotFoundError as error:
    sys.exit(f"{error}; install it for this JetPack from NVIDIA's Jetson index, and run this again.")
PYTHON
)"

python3 -m venv --system-site-packages "$target"
echo "$pins" > "$target/constraints.txt"
"$target/bin/python" -m pip install --constraint "$target/constraints.txt" "${@:2}" "$project"
echo "Now check it with: $target/bin/hpq-edge doctor --stream csi0"
