"""The hpq-edge library: settings, images, bundles and codes. Only `learn` and `evaluation` need torch."""
