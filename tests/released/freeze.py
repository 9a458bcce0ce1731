"""Freezes a state folder as a released commit writes it, with the answers that the release gave about it.

    python tests/released/freeze.py COMMIT FORMAT SITE

Run it with the packages that the release works with. SITE is a new folder, whose path is stored in the result.
The pictures are drawn, and the model is tiny and untrained.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.request
from pathlib import Path

import av
import timm
import torch
from safetensors.torch import save_file

MODEL = ["backbone=test_convnext", "size=64", "head=paper", "head_steps=40", "precision=fp32", "gate=false"]
MODIFIED = 1_714_600_000  # every input's, since a release knows a file by its path, size and time of change
PORT = 8479


def write_inputs(site):
    from hpq_device.streams.demo import SCENE_FRAMES, demo_frames

    from hpq_edge.images import to_jpeg

    def drawn(scene, count):
        return [frame.pixels for frame in itertools.islice(demo_frames(64, scene * SCENE_FRAMES, 3), count)]

    def video(name, start, images):
        with av.open(str(site / name), "w") as container:
            container.metadata["creation_time"] = start
            stream = container.add_stream("libx264", rate=10, width=64, height=64)
            for pixels in images:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            container.mux(stream.encode())

    video("yard.mp4", "2024-05-01T12:00:00Z", drawn(0, 60) + drawn(3, 60) + drawn(3, 1) * 300)
    video("later.mp4", "2024-05-02T12:00:00Z", drawn(2, 30))
    (site / "photos").mkdir()
    for number, pixels in enumerate(drawn(1, 20)):
        (site / f"photos/{number}.jpg").write_bytes(to_jpeg(pixels))
    for path in site.rglob("*.*"):
        os.utime(path, (MODIFIED, MODIFIED))


def write_weights(path):
    """Each layer's weights take two values, so that they compress."""
    torch.manual_seed(0)
    weights = timm.create_model("test_convnext").state_dict()
    signs = {name: value.sign() * value.abs().mean() for name, value in weights.items()}
    save_file({name: value.clamp_min(0.3) if "gamma" in name else value for name, value in signs.items()}, path)


def freeze(site, state_format):
    command = [sys.executable, "-m", "hpq_edge"]
    options = ["--state", "state", "--json", *(word for setting in MODEL for word in ("--set", setting))]
    options += ["--set", f"weights={site}/weights.safetensors"]

    def run(*words):
        printed = subprocess.check_output([*command, *words, *options], cwd=site)
        return [json.loads(line) for line in printed.splitlines()]

    run("daemon", "--once", "--port", "0", "--stream", "yard.mp4", "--stream", "photos")
    if state_format >= 2:
        run("watches", "add", "road", "photos/0.jpg", "photos/9.jpg")
    run("daemon", "--once", "--port", "0", "--no-train", "--stream", "later.mp4")
    run("export", "--out", "bundle")
    questions = ["status", "events", "generations", "encode photos", "search photos/5.jpg -k 500"]
    questions += ["search photos/5.jpg -k 500 --scene 1", *(["watches"] if state_format >= 2 else [])]
    answers = {question: run(*question.split()) for question in questions}
    serve = [*command, "daemon", "--port", str(PORT), "--no-train", "--stream", "photos", *options]
    with subprocess.Popen(serve, cwd=site) as daemon:
        time.sleep(5)
        with urllib.request.urlopen(f"http://127.0.0.1:{PORT}/v1/codes") as reply:
            answers["/v1/codes"] = json.load(reply)["codes"]
        daemon.terminate()
    (site / "answers.json").write_text(json.dumps({"site": str(site), **answers}))


def main():
    commit, state_format, site = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    with tempfile.TemporaryDirectory() as release:
        subprocess.run(["tar", "-xC", release], input=subprocess.check_output(["git", "archive", commit]), check=True)
        packages = [str(Path(release, folder)) for folder in (".", "export", "device", "server")]
        sys.path[:0] = packages
        os.environ["PYTHONPATH"] = os.pathsep.join([*packages, os.environ.get("PYTHONPATH", "")])
        site.mkdir()
        write_inputs(site)
        write_weights(site / "weights.safetensors")
        freeze(site, state_format)
    (site / "weights.safetensors").unlink()
    with tarfile.open(Path(__file__).with_name(f"format-{state_format}.tar.xz"), "w:xz") as archive:
        archive.add(site, ".")
    shutil.rmtree(site)


if __name__ == "__main__":
    main()
