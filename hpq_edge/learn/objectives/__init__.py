"""Self-supervised objectives. Each is a projector, perhaps a predictor, and a loss."""
