"""LitServe with the same ONNX file and the same scaling: `python litserve_peer.py MODEL PORT WORKERS`."""

import sys

import litserve
import numpy as np
from peers import session
from PIL import Image


class Api(litserve.LitAPI):
    """Encodes a posted image, as /v1/encode does."""

    def setup(self, device):
        self.runtime = session(sys.argv[1])

    def decode_request(self, request):
        image = Image.open(request["image"].file)
        image.draft(None, (192, 192))
        return np.asarray(image.convert("RGB").resize((128, 128), Image.Resampling.BILINEAR))[None]

    def predict(self, image):
        return self.runtime.run(["code"], {"image": image})[0]

    def encode_response(self, code):
        return {"code": code[0].tolist()}


if __name__ == "__main__":
    options = {"accelerator": "cpu", "workers_per_device": int(sys.argv[3]), "healthcheck_path": "/healthz"}
    server = litserve.LitServer(Api(api_path="/v1/encode"), **options)
    server.run("127.0.0.1", int(sys.argv[2]), num_api_servers=1, log_level="error", generate_client_file=False)
