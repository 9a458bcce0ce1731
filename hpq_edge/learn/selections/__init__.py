"""Replay selections. Each takes a scene's samples from easiest to hardest, and returns `count` of them."""
