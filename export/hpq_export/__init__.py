"""From a torch model to an ONNX bundle. `shipping.ship` is the way in."""
