"""The programs that hpq-edge is compared with: `python peers.py NAME ARGUMENT...`. Each imports only what it needs."""

import os
import sys
from pathlib import Path

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"


def session(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def decoded(source):
    import cv2

    cv2.setNumThreads(1)
    if Path(source).is_dir():
        paths = sorted(map(str, Path(source).iterdir()))
        # As ours does, it lets the JPEG decoder drop what the model will not see.
        modes = cv2.IMREAD_COLOR, cv2.IMREAD_REDUCED_COLOR_2, cv2.IMREAD_REDUCED_COLOR_4
        mode = modes[min(2, len(cv2.imread(paths[0])) // 384)]
        yield from (cv2.imread(path, mode) for path in paths)
        return
    video = cv2.VideoCapture(source, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    while (frame := video.read()[1]) is not None:
        yield frame


def scaled(frame):
    import cv2

    return cv2.cvtColor(cv2.resize(frame, (128, 128)), cv2.COLOR_BGR2RGB)[None]


def onnx_loop(model, source):
    runtime = session(model)
    for frame in decoded(source):
        runtime.run(["features"], {"image": scaled(frame)})


def torch_loop(source, most=10**9):
    import timm
    import torch

    torch.set_num_threads(1)
    network = timm.create_model(BACKBONE, pretrained=True, num_classes=0).eval()
    with torch.inference_mode():
        for _, frame in zip(range(int(most)), decoded(source), strict=False):
            network(torch.from_numpy(scaled(frame)).permute(0, 3, 1, 2) / 255)
    print(flush=True)


def floor(source, model=None):
    """Decoding alone, with no change of colours or size; and with a model, bare inference too."""
    import av
    import numpy as np

    runtime, image = model and session(model), np.zeros((4, 128, 128, 3), np.uint8)
    if Path(source).is_dir():
        frames = decoded(source)
    else:
        container = av.open(source)
        container.streams.video[0].thread_count = 1
        frames = container.decode(video=0)
    for number, _ in enumerate(frames):
        if runtime and number % 4 == 0:
            runtime.run(["code"], {"image": image})


if __name__ == "__main__":
    os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = "rtsp_transport;tcp"
    globals()[sys.argv[1]](*sys.argv[2:])
